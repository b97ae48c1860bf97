"""The pages for finding tasks, for spending and budgets by label, and for schedules."""

from datetime import UTC, datetime, timedelta

from tests.harness import eventually, ok
from tests.harness.clocks import SetClock
from tests.harness.gateways import CHAT
from tests.harness.mail import mail_server

MARKUP = '<b a="1">&ann'


def rows(reader):
    return [" ".join(row.text().split()) for row in reader.html.css("tbody tr")]


def link(reader, words):
    return next(a for a in reader.html.css("main a") if words in a.text()).attributes["href"]


async def test_labels_are_given_found_added_up_and_capped(market, seller, customer, read):
    await seller.sell(ok(word_count=3))
    await seller.sell(ok(reply="Hi", stage="open"), name="chat", price="0.01", **CHAT)
    for _ in range(11):
        await customer.task(capability="shop.chat", input={"message": "Hi"}, conversation="one")
    reader = await read(market, customer)
    await reader.open("/playground?capability=text.count_words")
    await reader.submit("/playground", metadata=f"user={MARKUP}\r\nteam=red\r\n")
    await reader.submit(f"{reader.path}/accept")
    task = await customer.wait_for({"id": reader.path.split("/")[-1]})
    assert task["metadata"] == {"user": MARKUP, "team": "red"}
    await reader.open(link(reader, "user=<b"))
    assert len(rows(reader)) == 1
    await reader.open(f"/playground?task={task['id']}")
    assert f"user={MARKUP}" in reader.fields("/playground")["metadata"].splitlines()

    for query, count in (("", 2), ("?status=completed", 2), ("?label=team=red&label=a=b", 0)):
        await reader.open(f"/tasks{query}")
        assert len(rows(reader)) == count, query
    await reader.open("/tasks?q=hi&capability=shop.chat&label=&from=")
    await reader.open(link(reader, "turn 11 of a conversation"))
    assert len(rows(reader)) == 11

    await reader.open("/usage/labels")
    assert rows(reader)[0].startswith(f"{MARKUP} 1 $0.10 $0.00 $0.10")
    await reader.open(link(reader, "Budget for"))
    await reader.submit("/usage/budgets", amount="0.05", period="day")
    assert f"user = {MARKUP} $0.05 left" in reader.text
    assert (await customer.order(metadata={"user": MARKUP})).status_code == 402
    (budget,) = (await customer.read("/v1/budgets"))["items"]
    await reader.submit(f"/usage/budgets/{budget['id']}/delete")
    assert (await customer.order(metadata={"user": MARKUP})).status_code == 201


async def test_a_task_is_scheduled_and_its_owner_is_told_of_its_pause(deployment, read, sql):
    clock = SetClock(datetime.now(UTC))
    async with mail_server() as mailbox:
        # Only this server's clock is moved on, so it is the one that finds the run due.
        market = await deployment.start()
        await deployment.start(clock, **mailbox.settings)
        seller, customer = await market.account("acme"), await market.account("alice", "1.00")
        await seller.sell(ok(word_count=3))
        await sql.execute(
            "INSERT INTO logins (member_id, email, email_confirmed) "
            "SELECT id, 'alice@example.com', true FROM accounts WHERE name = 'alice'"
        )
        reader = await read(market, customer)
        await reader.open(f"/tasks/{(await customer.task())['id']}")
        await reader.open(link(reader, "Schedule"))
        typed = {"name": MARKUP, "amount": "0.15", "period": "total"}
        assert await reader.submit("/schedules", cron="61 * * * *", **typed) == 400
        await reader.submit("/schedules", cron="0 9 1 1 *")
        here = reader.path
        await reader.submit(f"{here}/runs")
        await reader.open(f"{here}/edit")
        await reader.submit(f"{here}/edit", cron="0 9 * * *")
        assert f"{MARKUP} At 09:00 every day" in reader.text
        await eventually(lambda: has_ended(customer, here))

        clock.set(clock.now() + timedelta(days=1))
        assert await mailbox.next_link("alice@example.com", "schedules") == here
    await reader.open("/home")
    assert f"Your schedule {MARKUP} is paused. This task could cost" in reader.text
    await reader.open("/schedules")
    await reader.open(link(reader, MARKUP))
    assert ["Refused" in row for row in rows(reader)] == [True, False]
    await reader.submit(f"{here}/resume")
    await reader.submit(f"{here}/delete")
    assert "No schedules yet" in reader.text


async def has_ended(customer, here):
    return (await customer.read(f"/v1{here}"))["last_run"]["status"] == "completed"

"""The playground and the pages of tasks."""

import asyncio
import json
from base64 import b64decode

import pytest
from playwright.async_api import expect

from tests.harness import failure, never, ok
from tests.harness.clocks import SkippingClock
from tests.harness.markets import capability

HOSTILE = '</textarea><img src=x onerror="alert(1)"><script>alert(2)</script>'
PIXEL = b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNkYPhfDwAChwGA60e6kgAAAABJRU5ErkJggg=="
)
READER = {"id": "page.extract", "inputs": ["page_html"], "outputs": ["text"]}


async def accept(reader):
    return await reader.submit(f"{reader.path}/accept")


def is_inert(reader):
    return not reader.html.css("main script, main [onerror]")


async def test_a_workflow_is_quoted_confirmed_and_followed_live(
    market, seller, rival, customer, browse
):
    may_answer = asyncio.Event()

    async def ask_then_count(call):
        await may_answer.wait()
        if call.get("replies"):
            return ok(word_count=call["replies"][0]["input"]["max_words"])
        return {"status": "input_required", "question": HOSTILE, "fields": ["max_words"]}

    await seller.sell(ok(text=HOSTILE), name="reader", **READER)
    await seller.sell(failure(retryable=False), price="0.01")
    await rival.sell(ask_then_count, timeout_seconds=120)
    page = await browse(market, customer)
    await page.goto("/playground?want=")
    await page.get_by_label("Fields to get").fill("word_count")
    await page.get_by_label("Add a field").fill("html")
    await page.keyboard.press("Enter")
    await page.get_by_label("Page HTML").fill(HOSTILE)
    await page.get_by_label("Prefer").select_option("cost")
    await page.get_by_role("button", name="Get a quote").click()

    steps = page.get_by_role("group", name="The steps").get_by_role("listitem")
    await expect(steps.last).to_contain_text(f"acme/agent First choice {rival.name}/agent Fallback")
    await page.get_by_role("link", name="Change the request").click()
    await expect(page.get_by_label("Page HTML")).to_have_value(HOSTILE)
    await page.go_back()
    await page.get_by_role("button", name="Confirm and run").dblclick()

    await expect(steps.last).to_contain_text(f"acme/agent Error {rival.name}/agent Working")
    await page.evaluate("window.isSamePage = true")
    may_answer.set()
    await expect(page.locator(".buy-question")).to_contain_text(HOSTILE)
    await expect(page.locator("#progress")).to_contain_text("Needs your reply. 1 of 2 steps")
    assert await page.evaluate("window.isSamePage")
    await page.get_by_label("Max words").fill("7")
    await page.get_by_role("button", name="Send reply").click()

    await expect(page.locator("#progress")).to_contain_text("Completed. 2 of 2 steps")
    await expect(page.locator("#output dd").first).to_have_text("7 words")
    await expect(page.locator(".buy-sums")).to_have_text("Total$0.20")
    await page.get_by_label("4 out of 5").check()
    await page.get_by_role("button", name="Rate").click()
    await expect(page.locator("#aftermath")).to_contain_text("4 out of 5")
    await page.set_viewport_size({"width": 390, "height": 800})
    assert await page.evaluate("document.documentElement.scrollWidth") == 390
    [task] = (await customer.read("/v1/tasks"))["items"]
    assert (await customer.read(f"/v1/tasks/{task['id']}/rating"))["stars"] == 4


@pytest.mark.usefixtures("no_automatic_examples")
async def test_each_kind_of_field_goes_to_the_agent_and_back_into_the_form(
    market, seller, customer, read
):
    flag = {"name": "is_urgent", "description": HOSTILE, "schema": {"type": "boolean"}}
    await seller.send("/v1/fields", flag)
    await market.operator.send("/v1/fields/is_urgent/approve")
    typed = {
        "text": f"\n {HOSTILE}\n",
        "max_words": "many",
        "is_urgent": "false",
        "sentiment": '"mixed"',
        "keywords": " tide \n\nmill",
        "texts": '["two\\nlines"]',
        "named_entities": '[{"name": "Quay", "kind": "place"}]',
    }
    agent = await seller.sell(
        lambda call: ok(attachment_files=call["input"]["attachment_files"], summary="x" * 30_000),
        description=HOSTILE,
        optional_inputs=[*list(typed)[1:], "attachment_files", "language"],
        outputs=["attachment_files", "summary"],
        examples=[{"input": {"text": "From the example"}}],
    )
    reader = await read(market, customer)
    await reader.open("/playground?q=count_w")
    assert is_inert(reader)
    await reader.open(reader.html.css_first(".buy-picks a").attributes["href"])
    assert reader.fields("/playground")["input.text"] == "From the example"

    drawing = b"<svg onload='alert(1)'>\r\r\n\x00\xff\n"
    files = [("a.png", PIXEL, "image/png"), ("b.svg", drawing, "image/svg+xml")]
    sent = {f"input.{name}": text for name, text in typed.items()}
    uploads = [("input.attachment_files", file) for file in files]
    assert await reader.submit("/playground", uploads, **sent) == 422
    assert reader.html.css_first("[aria-invalid]").attributes["name"] == "input.max_words"
    assert is_inert(reader)
    assert await reader.submit("/playground", more="[1]", **{"input.max_words": "12"}) == 400
    await reader.submit("/playground", more='{"on_failure": "rollback"}')
    await accept(reader)
    task = await customer.wait_for({"id": reader.path.rpartition("/")[2]})

    picture, svg = task["output"]["attachment_files"]
    assert agent.calls[0]["input"] == {
        "text": typed["text"],
        "max_words": 12,
        "is_urgent": False,
        "sentiment": "mixed",
        "keywords": ["tide", "mill"],
        "texts": ["two\nlines"],
        "named_entities": [{"name": "Quay", "kind": "place"}],
        "attachment_files": [picture, svg],
    }
    await reader.open(path := reader.path)
    assert is_inert(reader)
    assert {image.attributes["src"] for image in reader.html.css("main img")} == {
        f"/files/{picture}",
        f"/files/{svg}",
    }
    assert "Only the beginning is shown" in reader.text
    assert (await reader.http.get(f"{path}/output?field=summary")).text == "x" * 30_000
    assert (await reader.http.get(f"{path}/output")).json() == task["output"]
    download = await reader.http.get(f"/files/{svg}")
    assert download.content == drawing
    assert download.headers["content-disposition"].startswith("attachment")
    assert download.headers["content-security-policy"].startswith("sandbox")
    assert await (await read(market, seller)).open(f"/files/{svg}") == 404

    await reader.open(f"/playground?task={task['id']}")
    await reader.submit("/playground")
    again = await customer.read(f"/v1/quotes/{reader.path.rpartition('/')[2]}")
    assert again["request"] == await customer.read(f"/v1{path}/request")
    assert (again["request"]["on_failure"], again["task_id"]) == ("rollback", None)


async def test_a_quote_pays_once_and_says_what_to_do_when_it_cannot(deployment, read):
    market = await deployment.start(clock := SkippingClock())
    seller, customer = await market.account("acme"), await market.account("alice", "0.15")
    await seller.sell(ok(word_count=3))
    reader = await read(market, customer)
    await reader.open("/playground?goal=&have=text")
    await reader.submit("/playground", goal="Count the words", **{"input.text": "Kept"})

    await seller.sell(ok(word_count=4), version="1.0.1")
    quote = reader.path
    assert await accept(reader) == 409
    await reader.submit(f"{quote}/renew")
    clock.seconds += 601
    await reader.open(reader.path)
    assert "This quote has expired" in reader.text
    await reader.submit(f"{reader.path}/renew")
    assert "Kept" in reader.text

    quote, fields = reader.path, reader.fields(f"{reader.path}/accept")
    clicks = await asyncio.gather(
        *(reader.http.post(f"{quote}/accept", data=fields) for _ in "123")
    )
    [path] = {click.url.path for click in clicks}
    task = await customer.wait_for({"id": path.rpartition("/")[2]})
    assert (await customer.balance())["available"] == "0.050000"
    await reader.open(quote)
    assert reader.html.css_first(f'a[href="{path}"]')
    await reader.open(f"/playground?task={task['id']}")
    assert reader.fields("/playground")["goal"] == "Count the words"
    await reader.submit("/playground")
    assert "Add $0.05 or more" in reader.text

    other = await read(market, seller)
    for theirs in (quote, path, f"{path}/output", f"/playground?task={task['id']}"):
        assert await other.open(theirs) == 404
    assert (await seller.get(f"/v1{path}/request")).status_code == 404


async def test_a_chat_goes_turn_by_turn_and_a_turn_is_contested_and_refunded(
    market, seller, customer, read
):
    def chat(call):
        turn = (call.get("state") or 0) + 1
        return ok(reply=f"Answer {turn}") | {"state": turn}

    await seller.sell(chat, id="shop.chat", inputs=["message"], outputs=["reply"])
    reader, operator = await read(market, customer), await read(market, market.operator)
    await reader.open("/playground?agent=acme/agent")
    await reader.submit("/playground", **{"input.message": "Hello"})
    await accept(reader)
    await customer.wait_for({"id": reader.path.rpartition("/")[2]})
    await reader.open(reader.path)
    fields = reader.fields(action := f"{reader.path}/next") | {"message": HOSTILE}
    clicks = [await reader.http.post(action, data=fields) for _ in "12"]
    [path] = {click.url.path for click in clicks}
    await customer.wait_for({"id": path.rpartition("/")[2]})
    await reader.open(path)
    turns = [each.text() for each in reader.html.css(".buy-chat .value-text")]
    assert turns == ["Hello", "Answer 1", HOSTILE, "Answer 2"]

    await reader.submit(f"{path}/contest", reason=HOSTILE)
    assert "has not decided yet" in reader.text
    await operator.open(path)
    assert "ordered by alice" in operator.text
    assert await operator.submit(f"{path}/refunds", amount="5", reason=HOSTILE) >= 400
    fields = operator.fields(f"{path}/refunds") | {"amount": "0.04"}
    for _ in "12":
        await operator.http.post(f"{path}/refunds", data=fields)
    own = reader.fields(f"{path}/rating") | {"reason": "Mine"}
    assert (await reader.http.post(f"{path}/refunds", data=own)).status_code == 403
    await reader.open(path)
    assert is_inert(reader)
    assert reader.html.css_first(".buy-sums .buy-strong").text() == "Total$0.06"
    await reader.open("/tasks")
    assert "$0.04 refunded" in reader.text
    assert len(reader.html.css("tbody tr")) == 1

    await seller.sell(failure(retryable=False), name="broken", price="0.01")
    await reader.open(f"/tasks/{(await customer.task())['id']}")
    assert "$0.001 is added to your wallet" in reader.text
    assert reader.html.css_first(".buy-sums .buy-strong").text() == "Credited to you$0.001"


async def test_a_wide_workflow_has_a_box_a_step_and_can_be_cancelled(
    market, seller, customer, read
):
    await seller.sell(ok(word_count=1), capability("text.other", "0.001"), price="0.001")
    await seller.sell(never, name="slow", id="text.wait", timeout_seconds=30)
    each = {"capability": "text.count_words", "for_each": "input.texts", "bind": {"text": "item"}}
    steps = [
        {"id": "each", **each},
        {"id": "first", "capability": "text.other", "input": {"text": "a"}},
        {
            "id": "second",
            "capability": "text.other",
            "input": {"text": "b"},
            "depends_on": ["first"],
        },
        {
            "capability": "text.wait",
            "input": {"text": "c"},
            "depends_on": ["each", "first", "second"],
        },
    ]
    reader = await read(market, customer)
    await reader.open("/playground?workflow=&have=texts")
    texts = list(map(str, range(30)))
    await reader.submit("/playground", workflow=json.dumps(steps), **{"input.texts": texts})
    await accept(reader)
    path = reader.path
    while "acme/slow Working" not in reader.text:
        await reader.open(reader.html.css_first("#progress").attributes["data-follow"])

    assert "30 of 30 items" in reader.text
    assert len(reader.html.css(".flow li")) == 4
    # Three lines, one of which passes a column in two parts. That from "first" is implied.
    assert len(reader.html.css(".flow path")) == 4
    assert reader.html.css_first('noscript meta[http-equiv="refresh"]')
    await reader.submit(f"{path}/cancel")
    assert "The task was cancelled" in reader.text
    assert not reader.html.css("[data-follow], noscript meta")
    await reader.open(f"/playground?task={path.rpartition('/')[2]}")
    assert await reader.submit("/playground") == 200

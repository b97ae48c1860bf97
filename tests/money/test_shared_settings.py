"""Settings that move money are the same on every server, and each change is a recorded decision."""

from decimal import Decimal

import pytest

from piecework_schemas.errors import Conflict
from piecework_schemas.shared_settings import NAMES, SettingValues
from tests.cli.terminal import says
from tests.harness import Party, ok
from tests.harness.browsers import reading
from tests.harness.clocks import SkippingClock
from tests.harness.refusals import refusal


async def change(party, reason="For a test", **values):
    return await party.request("PATCH", "/v1/settings", json={"reason": reason, **values})


async def changes(market):
    found = (await market.operator.read("/v1/decisions"))["items"]
    return [(each["subject"], each["old_value"], each["new_value"]) for each in found]


async def trading(market):
    """Returns a function that makes a sale of 10.00 at a server, and gives what it earned."""
    seller, customer = await market.account("acme"), await market.account("alice", credit="100")
    await seller.sell(ok(word_count=3), price="10")

    async def earned_at(server):
        before = Decimal((await seller.balance())["earnings"])
        await server.inner.cache.refresh()
        await customer.at(server).task()
        return str(round(Decimal((await seller.balance())["earnings"]) - before, 2))

    return earned_at


def test_every_setting_can_be_given():
    assert SettingValues.__struct_fields__ == NAMES


async def test_a_server_with_no_variable_takes_the_marketplaces_rate(deployment):
    first = await deployment.start(take_percent=Decimal(20))
    second = await deployment.start()
    earned_at = await trading(first)

    assert [await earned_at(first), await earned_at(second)] == ["8.00", "8.00"]
    await first.stop()
    await second.stop()
    again = await deployment.start(take_percent=Decimal("20.0"))
    assert (await again.operator.read("/v1/settings"))["take_percent"] == "20"
    assert await changes(again) == [("take_percent", "15", "20")]


@pytest.mark.parametrize("first", [{}, {"take_percent": Decimal(15)}])
async def test_a_server_whose_variable_contradicts_the_others_does_not_start(deployment, first):
    market = await deployment.start(**first)

    with pytest.raises(Conflict, match=r"TAKE_PERCENT is 30.* is 15.*settings set take_percent 30"):
        await deployment.start(take_percent=Decimal(30))

    assert await (await trading(market))(market) == "8.50"
    assert await changes(market) == []


async def test_a_restart_with_another_value_does_not_change_a_chosen_setting(deployment):
    await (await deployment.start(retention_days=0)).stop()

    with pytest.raises(Conflict, match="PIECEWORK_RETENTION_DAYS is 7"):
        await deployment.start(retention_days=7)


async def test_the_first_start_takes_its_variables_without_a_decision(deployment, sql):
    await sql.execute("DELETE FROM shared_settings")

    market = await deployment.start(take_percent=Decimal(20), payout_minimum="2.50")

    shown = await market.operator.read("/v1/settings")
    assert (shown["take_percent"], shown["payout_minimum"]) == ("20", "2.500000")
    assert await changes(market) == []


async def test_a_change_reaches_every_server_and_outlives_an_old_variable(deployment, caplog):
    first, second = [await deployment.start(take_percent=Decimal(15)) for _ in range(2)]
    earned_at, deputy = await trading(first), await first.operator.new_key()

    changed = await change(deputy, "The new terms", take_percent="30", payout_wait_days=14)

    assert changed.json()["take_percent"] == "30"
    restarted = await deployment.start(take_percent=Decimal(15))
    assert [await earned_at(each) for each in (first, second, restarted)] == ["7.00"] * 3
    assert "PIECEWORK_TAKE_PERCENT is 15, but this marketplace's take_percent is 30" in caplog.text
    [decision] = (await first.operator.read("/v1/decisions"))["items"]
    assert (decision["reason"], decision["key_id"]) == ("The new terms", deputy.key_id)
    assert await changes(first) == [("take_percent", "15", "30")]


async def test_changed_terms_apply_without_a_restart(deployment):
    market = await deployment.start(clock := SkippingClock(), retention_days=0)
    await (await trading(market))(market)
    clock.seconds += 3 * 86_400
    await market.inner.retention.erase_old()
    stored = "/v1/earnings?account=acme"
    assert (await market.operator.read(stored))["payable"] == "0.000000"

    await change(market.operator, payout_wait_days=2, payout_minimum="1", retention_days=2)

    earnings = await market.operator.read(stored)
    assert (earnings["payable"], earnings["minimum"]) == ("8.500000", "1.000000")


async def test_every_server_accepts_only_the_newest_operator_key(deployment, market):
    new_key = "another-operator-key-for-tests"

    restarted = await deployment.start(operator_key=new_key)

    await market.inner.cache.refresh()
    for server in (market, restarted):
        refusal(await server.operator.get("/v1/settings"), 401)
        [decision] = (await Party(server, "operator", new_key).read("/v1/decisions"))["items"]
        assert decision["action"] == "replace_operator_key"
    with pytest.raises(Conflict, match="operator key has been replaced"):
        await deployment.start()


async def test_a_wrong_change_is_refused_and_changes_nothing(market, customer):
    operator, before = market.operator, await market.operator.read("/v1/settings")
    for status, words, values in (
        (400, "0 to 100", {"take_percent": "101"}),
        (400, "take_percent", {"take_percnt": "20"}),
        (400, "negative", {"payout_minimum": "-1"}),
        (400, "above topup_maximum", {"take_percent": "20", "topup_minimum": "2000"}),
        (400, "reason", {"take_percent": "20", "reason": ""}),
        (400, "Name a setting", {}),
        (409, "needs Stripe", {"payout_schedule": "daily"}),
    ):
        assert words in refusal(await change(operator, **values), status)
    refusal(await change(customer, take_percent="0"), 403)
    refusal(await change(await operator.new_key(scopes=["read"]), take_percent="0"), 403)
    refusal(await customer.get("/v1/settings"), 403)

    assert (await operator.read("/v1/settings"), await changes(market)) == (before, [])


async def test_the_command_and_the_web_app_change_settings(market):
    operator = market.operator
    assert "12.5" in await says(operator, "settings set take-percent 12.5% --reason Terms")
    await says(operator, "settings set retention_days 90 --reason Audits")
    async with reading(market, operator) as reader:
        await reader.open("/operate/settings")
        path = "/operate/settings/payout_minimum"
        assert await reader.submit(path, payout_minimum="ten", reason="Fees") == 400
        assert await reader.submit(path, payout_minimum="25", reason="Bank fees") == 200

    assert "from 10 to 25" in reader.text
    assert "15 to 12.5" in await says(operator, "oversight decisions")
    assert len(await changes(market)) == 3

"""A seller's own fields: declared in the manifest, with no approval."""

from tests.harness.batches import run
from tests.harness.endpoints import ok
from tests.harness.markets import capability, manifest


def field(name, type="string", **rules):
    keys = {key: rules.pop(key) for key in ("own", "same_as", "unit") if key in rules}
    return {"name": name, "description": f"The {name}.", "schema": {"type": type, **rules}, **keys}


CITY, OUTLOOK = field("city", minLength=2), field("outlook", enum=["sun", "rain"])
ECHO_CITY = lambda call: ok(outlook="sun" if call["input"]["city"] != "Nowhere" else "fog")  # noqa: E731


def forecast(seller, fields=(CITY, OUTLOOK), url="http://127.0.0.1:9/", **keys):
    top = {key: keys.pop(key) for key in ("name", "version") if key in keys}
    terms = {"id": f"{seller.name}.forecast", "inputs": ["city"], "outputs": ["outlook"]} | keys
    runtime = {"kind": "http", "url": url}
    return manifest(capability(**terms), fields=list(fields), runtime=runtime, **top)


async def sell(seller, answer, *fields, **keys):
    endpoint = seller.market.host(answer)
    await seller.send("/v1/agents", forecast(seller, *fields, url=endpoint.url, **keys))
    return endpoint


async def refusal(response):
    response = await response
    assert response.is_client_error, response.text
    return response.json()["detail"]


async def test_own_fields_are_checked_and_belong_to_one_version_of_one_listing(market, customer):
    north, south = await market.account("north"), await market.account("south")
    agent = await sell(north, ECHO_CITY)
    await sell(south, ok(outlook="rain"), (field("city", "integer"), OUTLOOK))

    def order(seller="north", agent=None, **input):
        return customer.order(capability=f"{seller}.forecast", input=input, agent=agent)

    task = (await order(city="Oslo")).json()
    assert (task["output"], task["charge"]["total"]) == ({"outlook": "sun"}, "0.100000")
    assert (await order("south", city=47)).json()["output"] == {"outlook": "rain"}
    assert "input.city" in await refusal(order(city=47))
    assert "input.city" in await refusal(order("south", city="Oslo"))
    assert 'Did you mean "city"' in await refusal(order(citty="Oslo"))
    assert 'Did you mean "north.forecast"' in await refusal(order("nort", city="Oslo"))
    assert 'needs "city"' in await refusal(order())
    wrong = (await order(city="Nowhere")).json()
    assert (wrong["status"], wrong["charge"]["total"]) == ("failed", "0.000000")
    checks = {"outlook": {"contains": ["rain"]}}
    asked = {"capability": "north.forecast", "input": {"city": "Oslo"}, "checks": checks}
    quote = await customer.send("/v1/quotes", asked)
    assert (await customer.task(quote=quote["id"]))["steps"][0]["flags"]
    assert (await market.stranger.get("/v1/fields/city")).status_code == 404
    assert (await market.operator.read("/v1/proposals"))["items"] == []

    # A second listing has another city under the same id, and each gets the inputs that it takes.
    await sell(north, ok(outlook="rain"), (field("city", "integer"), OUTLOOK), name="coded")
    assert (await order(city=47)).json()["steps"][0]["agent"] == "north/coded"
    assert (await order(city="Oslo")).json()["steps"][0]["agent"] == "north/agent"

    # The dictionary gains the name, which changes nothing for this version or the next.
    file = {"fields": [field("city", "boolean")]}
    await market.operator.send("/v1/dictionary", file)
    assert (await north.post("/v1/agents", forecast(north, url=agent.url))).status_code == 200
    assert (await order(city="Oslo")).json()["status"] == "completed"
    days = field("days", "integer", maximum=7)
    changed = {"version": "2", "inputs": ["city", "days"]}
    await sell(north, ECHO_CITY, (CITY, days, OUTLOOK), **changed)
    assert "input.days" in await refusal(order(agent="north/agent", city="Oslo", days=8))
    assert (await order(agent="north/agent", city="Oslo", days=7)).json()["status"] == "completed"


async def test_publishing_names_every_problem_and_prefers_the_dictionary(market, customer):
    north = await market.account("north")
    costly = field("city", pattern="(?=a)")
    fields = (costly, field("text", "integer"), OUTLOOK)
    bad = forecast(north, fields, inputs=["city", "text", "prodcut_title"])
    bad["capabilities"].append(capability("weather.now", inputs=[], outputs=["outlook"]))
    lines = (await refusal(north.post("/v1/agents", bad))).splitlines()
    causes = ("pattern", "own: true", 'Did you mean "product_title"', '"north.now"')
    assert len(lines) == 4
    assert all(cause in line for cause, line in zip(causes, lines, strict=True)), lines

    fields = (field("text"), field("summary", "integer", own=True), field("word_count", "integer"))
    terms = {"inputs": ["text"], "outputs": ["summary", "word_count"]}
    await sell(north, ok(summary=5, word_count=2), fields, **terms)
    [published] = (await customer.read("/v1/agents/north/agent"))["capabilities"]
    assert [each["name"] for each in published["fields"]] == ["summary"]
    wanted = await customer.task(want=["word_count"], input={"text": "a b"})
    assert wanted["output"]["word_count"] == 2
    assert (await customer.order(want=["summary"], input={"text": "a b"})).is_client_error


async def test_any_text_under_a_plain_word_is_not_held_to_the_dictionarys_codes(market, customer):
    north = await market.account("north")

    async def takes_french(listing, fields, name="language", **terms):
        await sell(
            north, ok(outlook="sun"), (*fields, OUTLOOK), name=listing, inputs=[name], **terms
        )
        asked = {"capability": "north.forecast", "agent": f"north/{listing}"}
        return (await customer.order(**asked, input={name: "French"})).is_success

    assert await takes_french("plain", [field("language")])
    assert await takes_french("worded", [field("language", default="English")])
    assert not await takes_french("coded", [field("language", default="en")])
    assert not await takes_french("coded", [field("language")], version="2")
    assert not await takes_french("named", [field("country_code")], "country_code")


async def test_a_batch_may_give_an_address_to_an_own_field_named_as_a_page(seller, customer):
    fields = (field("page_html", own=True), OUTLOOK)
    await sell(seller, ok(outlook="sun"), fields, inputs=["page_html"])
    batch = await run(
        customer, [{"page_html": "a.example"}], capability="acme.forecast", max_price="1"
    )
    assert batch["completed"] == 1


async def test_workflows_bind_own_fields_and_callers_survive_a_move_to_the_dictionary(
    market, customer
):
    north, south = await market.account("north"), await market.account("south")
    await sell(north, ECHO_CITY)
    fields = (field("outlook", maxLength=3), field("zip"), field("photo", format="file"))
    terms = {"inputs": ["outlook"], "optional_inputs": ["zip", "photo"], "outputs": ["text"]}
    packer = await sell(south, ok(text="Hat"), fields, **terms)
    first = {"id": "a", "capability": "north.forecast"}
    second = {"id": "b", "capability": "south.forecast", "bind": {"outlook": "a.outlook"}}
    steps = [first, second | {"input": {"zip": "0150"}}]
    task = await customer.task(workflow=steps, input={"city": "Oslo"})
    assert task["output"] == {"outlook": "sun", "text": "Hat"}
    assert packer.calls[0]["input"] == {"outlook": "sun", "zip": "0150"}

    def order(*steps):
        return customer.order(workflow=steps, input={"city": "Oslo"})

    assert "b.input.zip" in await refusal(order(first, second | {"input": {"zip": 150}}))
    assert "no file" in await refusal(order(first, second | {"input": {"photo": "file_0"}}))
    assert "bind" in await refusal(order(first, second | {"bind": {}}))
    too_long = (await order(first, second | {"bind": {"outlook": "input.city"}})).json()
    assert "outlook" in too_long.get("detail", "") or too_long["steps"][1]["status"] == "failed"
    smuggled = await order(first, second | {"bind": {"outlook": "a.outlook", "photo": "a.outlook"}})
    assert smuggled.json()["steps"][1]["status"] == "failed"
    assert len(packer.calls) == 1

    each = {"capability": "north.forecast", "for_each": "input.stops", "bind": {"city": "item"}}
    home = {"capability": "north.forecast", "bind": {"city": "input.home"}}
    trip = {"stops": ["Oslo", "Bodo"], "home": "Moss"}
    task = await (await market.account("bob", "1")).task(workflow=[each, home], input=trip)
    assert (task["status"], task["charge"]["total"]) == ("completed", "0.300000")
    assert "string" in await refusal(customer.order(workflow=[home], input={"home": 7}))

    adopted = (field("city", same_as="company_name"), field("outlook", same_as="summary"))
    agent = await sell(north, ECHO_CITY, adopted, version="2")
    for name in ("city", "company_name"):
        task = await customer.task(capability="north.forecast", input={name: "Oslo"})
        assert task["output"] == {"outlook": "sun", "summary": "sun"}
    assert (await order(first, second)).json()["status"] == "completed"
    assert (await customer.task(want=["summary"], input={"company_name": "Oslo"}))["output"]
    assert {str(call["input"]) for call in agent.calls} == {"{'city': 'Oslo'}"}

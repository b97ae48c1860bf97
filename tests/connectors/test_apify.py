"""An actor's input schema becomes a capability, and a step becomes one run."""

import asyncio
import json

import pytest

from piecework_adapters.connectors.agents import Source
from piecework_adapters.connectors.apify.calling import describe
from piecework_adapters.connectors.apify.reading import read
from piecework_adapters.connectors.calls import HANDED_OVER
from piecework_adapters.net.outbound import Broken, Unreachable
from piecework_schemas import limits, wire
from piecework_schemas.errors import InvalidRequest
from piecework_schemas.validation import FieldSchema
from tests.harness.apify import INPUT_SCHEMA, Apify, refusal
from tests.harness.protocols import ids_of, imported
from tests.harness.waiting import eventually
from tests.harness.web_apis import (
    CAPABILITY,
    KEY,
    by_path,
    corpus_counts,
    required,
    runtime_of,
    web_api,
)

ITEMS = [{"number": number} for number in range(600)]
API = "https://api.apify.com/v2"


@pytest.fixture
def apify():
    return Apify(ITEMS)


@pytest.fixture
async def api(apify):
    async with web_api(apify) as api:
        yield api


def run(api, input=None, route=None, **keys):
    routes = {CAPABILITY: {"actor": "acme/finder"} | (route or {})}
    runtime = {"kind": "apify", "url": f"{api.url}/v2", "routes": routes}
    return api.call(runtime, {"text": "a"} if input is None else input, **keys)


def test_editors_give_structure_and_risky_inputs_are_kept_from_customers():
    properties = {
        "urls": {"type": "array", "editor": "requestListSources", "prefill": [{"url": "a"}]},
        "wait": {"type": "integer", "default": 5, "unit": "s", "description": "A <b>pause</b>."},
        "code": {"type": "string", "editor": "javascript"},
        "hook": {"type": "string", "editor": "javascript"},
        "login": {"type": "string", "isSecret": True},
        "store": {"type": "string", "editor": "resourcePicker"},
    }
    agent = read({"properties": properties, "required": ["urls", "code"]}, Source(target="a/b"))
    fields = by_path(agent.operations[0].inputs)
    assert fields.keys() == {"urls", "wait", "code"}
    assert not FieldSchema(fields["urls"].schema).accepts(["a"])
    assert fields["urls"].description == 'For example: [{"url":"a"}]'
    assert fields["wait"].schema == {"type": "integer", "default": 5}
    assert fields["wait"].description == "A pause. Unit: s."
    assert [each.split('"')[1] for each in agent.warnings] == ["code", "hook", "login", "store"]
    assert "Apify token" in agent.warnings[0]
    assert agent.operations[0].meters == {"items": 1_000}


@pytest.mark.parametrize(
    ("origin", "url", "actor"),
    [
        (Source(), None, None),
        (Source(target="acme/finder"), API, "acme/finder"),
        (Source(source_url="https://apify.com/acme/finder/input-schema"), API, "acme/finder"),
        (Source(url="https://console.apify.com/actors/aB3/input"), API, "aB3"),
        (Source(url="https://own.example/v2/acts/a~b"), "https://own.example/v2", "a/b"),
        (Source(url="https://own.example/v2", target="a/b"), "https://own.example/v2", "a/b"),
    ],
)
def test_the_actor_comes_from_what_the_publisher_said(origin, url, actor):
    runtime = runtime_of(read(INPUT_SCHEMA, origin))
    assert (runtime.url, runtime.routes[CAPABILITY].actor) == (url, actor)


@pytest.mark.parametrize(
    ("document", "target", "advice"),
    [
        ([], None, "not an actor's input schema"),
        ({"actorSpecification": 1, "input": "./schema.json"}, None, "Import that file"),
        (INPUT_SCHEMA, "../users/me", "Give USER/NAME"),
    ],
)
def test_what_cannot_be_imported_says_why(document, target, advice):
    with pytest.raises(InvalidRequest, match=advice):
        read(document, Source(target=target))


def test_the_corpus_is_imported_whole(outside_files):
    paths = corpus_counts(outside_files, "apify")
    assert len(paths) == 8
    for path in paths:
        schema = json.loads(path.read_bytes())
        [operation] = read(schema, Source()).operations
        types = {name: schema["properties"][name]["type"] for name in schema.get("required", ())}
        assert required(operation.inputs) == types
        for field in operation.inputs:
            FieldSchema(field.schema)


async def test_an_actor_is_described_by_its_build_and_its_dataset_is_read_in_pages(api, apify):
    origin = Source(source_url=f"{api.url}/v2/acts/acme~finder")
    agent = read(await describe(api.access(), origin), origin)
    result = await api.call(runtime_of(agent), {"text": "a"})
    assert (agent.name, result.data) == ("finder", {"items": ITEMS, "is_truncated": False})
    assert result.usage.meters == {"items": 600}
    assert sum("/datasets/" in seen.target for seen in api.seen) == 3


async def test_the_sellers_settings_and_the_meters_cap_hold(api, apify):
    route = {
        "build": "beta",
        "memory_megabytes": 256,
        "max_charge_usd": "0.5",
        "input": {"depth": 1},
    }
    result = await run(api, {"text": "a", "depth": 9}, route, max_meters={"items": 2})
    assert result.data == {"items": ITEMS[:2], "is_truncated": True}
    [started] = apify.runs
    assert started["input"] == {"text": "a", "depth": 1}
    assert started["options"] == {
        "timeout": "20",
        "maxItems": "2",
        "build": "beta",
        "memory": "256",
        "maxTotalChargeUsd": "0.500000",
    }


async def test_a_run_may_cost_no_more_than_it_can_earn(api, apify, seller, customer):
    apify.items = ITEMS[:2]
    source, meters = f"{api.url}/v2/acts/acme~finder", {"items": {"price": "0.0005"}}
    id = ids_of(await imported(seller, "apify", source, KEY, meters=meters))["run"]
    for limit in ({}, {"max_price": "0.40"}):
        await customer.task(capability=id, input={"text": "a"}, **limit)
    assert [run["options"]["maxTotalChargeUsd"] for run in apify.runs] == ["0.600000", "0.400000"]

    too_low = refusal(400, "max-total-charge-usd-below-minimum", "The minimum is $0.50")
    api.answer = lambda request: too_low if request.method == "POST" else apify(request)
    error = (await customer.task(capability=id, input={"text": "a"}))["error"]
    assert (error["code"], "max_charge_usd" in error["detail"]) == ("agent_failed", True)


async def test_a_dataset_is_cut_to_what_a_result_holds(api, apify):
    apify.items = [{"text": "x" * limits.MIB}] * 6
    result = await run(api, route={"max_items": 7})
    assert (len(result.data["items"]), result.data["is_truncated"]) == (4, True)
    assert len(wire.encode(result)) < limits.RESULT_BYTES


async def test_failures_show_their_cause(api, apify):
    refused = await run(api, {})
    assert (refused.code, refused.nothing_done) == ("invalid_input", True)
    assert refused.message.endswith("Field input.text is required")
    assert (await run(api, route={"actor": "acme/other"})).code == "http_404"
    assert (await run(api, credential="stale")).code == "http_401"
    apify.outcome = "FAILED"
    assert (await run(api)).message == "The run ended as FAILED. The site is gone."
    apify.outcome, apify.items = "SUCCEEDED", []
    assert (await run(api)).code == "no_items"


async def test_a_hiccup_does_not_lose_a_run(api, apify):
    hiccups = [refusal(502, "internal", "Try again")]

    async def flaky(request):
        return (
            hiccups.pop() if hiccups and "waitForFinish" in request.query else await apify(request)
        )

    api.answer, apify.start_fault = flaky, "lost"
    assert (await run(api)).data["items"] == ITEMS
    assert (len(apify.runs), hiccups) == (1, [])


async def test_an_api_that_goes_away_during_a_run_is_not_taken_to_have_done_nothing(
    api, apify, monkeypatch
):
    send = api.outbound.request

    async def until_started(*request, **options):
        if apify.runs:
            raise Unreachable("The endpoint did not accept a connection.")
        return await send(*request, **options)

    monkeypatch.setattr(api.outbound, "request", until_started)
    monkeypatch.setattr("piecework_adapters.connectors.apify.calling._PAUSES_SECONDS", ())
    with pytest.raises(Broken):
        await run(api)


async def cancel(call, when, *reason):
    running = asyncio.create_task(call)
    await eventually(when)
    running.cancel(*reason)
    with pytest.raises(asyncio.CancelledError):
        await running


async def test_cancelling_aborts_the_run_even_before_its_id_is_known(api, apify):
    apify.may_finish.clear()
    await cancel(run(api), lambda: apify.waiting)
    apify.start_fault = "held"
    await cancel(run(api, step_id="step_2"), lambda: len(apify.runs) == 2)
    assert [each["status"] for each in apify.runs] == ["ABORTED", "ABORTED"]


async def test_a_step_that_is_sent_again_finds_its_own_run_and_no_other(api, apify):
    apify.may_finish.clear()
    await cancel(run(api), lambda: apify.waiting, HANDED_OVER)
    apify.may_finish.set()
    for step_id, runs in [("step_2", 2), ("step_1", 2), ("step_1", 2)]:
        assert (await run(api, step_id=step_id)).data["items"] == ITEMS
        assert len(apify.runs) == runs

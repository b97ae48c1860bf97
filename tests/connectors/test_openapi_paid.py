"""A web API, an actor and a chat endpoint are imported, bought from and paid."""

import json
import re
from pathlib import Path

import pytest
import yaml
from aiohttp import web

from tests.harness.apify import Apify
from tests.harness.files import download, upload
from tests.harness.protocols import ids_of, imported
from tests.harness.web_apis import KEY, answering, completion, web_api

PAGE = Path(__file__).parents[2] / "docs" / "web-apis.md"
FILE = {"schema": {"type": "string", "format": "binary"}}
COUNT = {"required": ["word_count"], "properties": {"word_count": {"type": "integer"}}}
SCAN = {"required": ["document_file"], "properties": {"document_file": FILE["schema"]}}
WORDS = {
    "openapi": "3.1.0",
    "info": {"title": "Words", "version": "1"},
    "security": [{"key": []}],
    "components": {"securitySchemes": {"key": {"type": "apiKey", "in": "query", "name": "key"}}},
    "paths": {
        "/count/{text}": {
            "get": {"responses": {"200": {"content": {"application/json": {"schema": COUNT}}}}}
        },
        "/print": {
            "post": {
                "requestBody": {"content": {"multipart/form-data": {"schema": SCAN}}},
                "responses": {"200": {"content": {"application/pdf": FILE}}},
            }
        },
    },
}


@pytest.fixture
async def market(deployment):
    return await deployment.start(secret_key="a-secret-key-for-these-tests-only")


async def words(request):
    if request.path == "/openapi.json":
        return WORDS
    if request.path == "/print":
        with (await request.post())["document_file"].file as scan:
            return web.Response(body=b"%PDF " + scan.read(), content_type="application/pdf")
    return {"word_count": len(request.path.split())}


def outcome(task):
    return task["status"], task["output"], task["charge"]["total"]


async def test_a_web_api_is_paid_for_results_alone(seller, customer):
    async with web_api(words) as api:
        ids = ids_of(await imported(seller, "openapi", f"{api.url}/openapi.json", KEY))
        counting = {"capability": ids["GET /count/{text}"], "input": {"text": "a/b? c"}}
        assert outcome(await customer.task(**counting)) == (
            "completed",
            {"word_count": 2},
            "0.100000",
        )
        assert api.seen[-1].target == f"/count/a%2Fb%3F%20c?key={KEY}"

        scan = {"document_file": await upload(customer, b"a scan")}
        [printed] = (await customer.task(capability=ids["POST /print"], input=scan))[
            "output"
        ].values()
        assert await download(customer, printed) == b"%PDF a scan"

        api.answer = answering(200, {"isError": True, "message": f"{KEY} is spent at {api.url}/a"})
        failed = await customer.task(**counting)
    assert (failed["status"], failed["charge"]["total"]) == ("failed", "0.000000")
    assert "[hidden] is spent at [hidden]" in json.dumps(failed)
    assert (await seller.balance())["earnings"] == "0.170000"


async def test_an_actor_is_paid_for_its_dataset(seller, customer):
    async with web_api(Apify([{"word": "one"}])) as api:
        draft = await imported(seller, "apify", f"{api.url}/v2/actors/acme~finder", KEY)
        task = await customer.task(capability=ids_of(draft)["run"], input={"text": "one"})
    assert (task["status"], task["charge"]["total"]) == ("completed", "0.100000")
    assert [*task["output"].values()] == [[{"word": "one"}], False]


async def test_a_model_is_paid_by_the_token_and_not_for_a_cut_off_answer(seller, customer):
    async with web_api({"data": [{"id": "small"}]}) as api:
        meters = {"tokens": {"price": "0.001", "per": 10}}
        draft = await imported(seller, "openai", f"{api.url}/v1", KEY, meters=meters)
        request = {
            "capability": ids_of(draft)["chat"],
            "input": {"message": "Hi"},
            "max_price": "0.5",
        }
        api.answer = completion("Hello.")
        assert outcome(await customer.task(**request)) == (
            "completed",
            {"reply": "Hello."},
            "0.103000",
        )
        assert api.seen[-1].json["max_completion_tokens"] == 4_000
        api.answer = completion("Hel", "length")
        failed = await customer.task(**request)
    assert (failed["status"], failed["charge"]["total"]) == ("failed", "0.000000")
    assert "cut off" in json.dumps(failed)


async def test_the_manuals_manifests_work(seller, customer):
    counter, summarizer = map(
        yaml.safe_load, re.findall("```yaml\n(name: .*?)```", PAGE.read_text(), re.DOTALL)
    )
    async with web_api() as api:
        for manifest, answer, output in [
            (counter, {"totals": {"words": 3}}, {"word_count": 3}),
            (summarizer, completion('{"summary": "Numbers."}'), {"summary": "Numbers."}),
        ]:
            api.answer, manifest["runtime"]["url"] = answer, api.url
            await seller.send("/v1/agents", manifest)
            task = await customer.task(capability=manifest["capabilities"][0]["id"])
            assert task["output"] == output

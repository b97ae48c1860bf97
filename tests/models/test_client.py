import asyncio
import math
import subprocess
import sys
import traceback
from contextlib import AsyncExitStack

import pytest
from aiohttp import web

from piecework.server.llm import Models
from piecework.server.settings import Settings
from piecework_adapters.llm.interfaces import BadAnswer, ModelUnavailable
from piecework_schemas.errors import InvalidRequest
from tests.harness.models import MODEL_KEY, completion, error, format_faults, in_turn
from tests.harness.servers import free_port

SCHEMA = {
    "type": "object",
    "properties": {"word": {"type": "string"}},
    "required": ["word"],
    "additionalProperties": False,
}
REQUIRED = {"database_url": "postgres://", "nats_url": "", "operator_key": "", "home": ""}


@pytest.fixture
async def start():
    async def started(**settings):
        models = Models(Settings(**REQUIRED, **settings))
        await models.start(stack)
        return models

    async with AsyncExitStack() as stack:
        yield started


def ask(models):
    messages = [{"role": "user", "content": "A word?"}]
    return models.chat.ask(messages, SCHEMA, name="word", temperature=0.2, max_tokens=50)


async def test_a_request_holds_what_was_set_and_nothing_from_the_environment(
    model, start, monkeypatch
):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "ambient")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Extra: ambient")
    monkeypatch.setenv("OPENAI_BASE_URL", f"{model.url}/ambient")
    model.answer = {"word": "é"}

    assert await ask(await start(**model.settings(model="small"))) == '{"word": "\\u00e9"}'
    await ask(await start(model_url=model.url, model="small"))

    sent = model.chats[0]
    assert (sent["model"], sent["temperature"], sent["max_completion_tokens"]) == ("small", 0.2, 50)
    assert sent["response_format"]["json_schema"]["schema"] == SCHEMA
    assert [each.get("Authorization") for each in model.headers] == [f"Bearer {MODEL_KEY}", None]
    assert "ambient" not in str(model.headers)


async def test_a_refused_temperature_is_dropped_for_good(model, start):
    refusal = "Unsupported value: 'temperature' does not support 0.2 with this model."
    model.answer = lambda body: error(400, refusal) if "temperature" in body else {"word": "a"}
    models = await start(**model.settings(model="reasoner"))

    assert await ask(models) == await ask(models) == '{"word": "a"}'
    assert ["temperature" in body for body in model.chats] == [True, False, False]


async def test_one_hiccup_is_tried_again(model, start):
    model.answer = in_turn(error(503), {"word": "a"})
    assert await ask(await start(**model.settings(model="small"))) == '{"word": "a"}'


@pytest.mark.parametrize(
    ("answer", "kind", "words"),
    [
        (lambda _: error(500), ModelUnavailable, "answered 500"),
        (lambda _: error(401, f"Wrong key: {MODEL_KEY}"), ModelUnavailable, "Check its key"),
        (lambda _: web.Response(text="<html>"), ModelUnavailable, "not in OpenAI's format"),
        (lambda _: web.json_response({"choices": []}), ModelUnavailable, "OpenAI's format"),
        (lambda _: web.Response(body=b" " * 2**24), ModelUnavailable, "larger than"),
        (lambda _: error(400, "The prompt is too long."), BadAnswer, "refused the request"),
        (lambda _: completion('{"wo', "length"), BadAnswer, "cut off"),
        (lambda _: completion('{"wo', "error"), BadAnswer, "cut off"),
        (lambda _: completion(None, refusal="No."), BadAnswer, "refused to answer"),
        (lambda _: completion(" "), BadAnswer, "empty"),
    ],
)
async def test_a_failure_is_named_without_the_key_or_the_address(model, start, answer, kind, words):
    model.answer = answer
    with pytest.raises(kind, match=words) as caught:
        await ask(await start(**model.settings(model="small")))
    told = "".join(traceback.format_exception(caught.value))
    assert MODEL_KEY not in told
    assert "127.0.0.1" not in told


async def test_a_silent_or_absent_endpoint_is_unavailable(model, start):
    model.answer = lambda _: asyncio.Future()
    with pytest.raises(ModelUnavailable, match=r"within 0\.1 s"):
        await ask(await start(**model.settings(model="small", model_seconds=0.1)))
    with pytest.raises(ModelUnavailable, match="did not accept a connection"):
        await ask(await start(model_url=f"http://127.0.0.1:{free_port()}/v1", model="small"))


async def test_embeddings_come_in_order_at_unit_length(model, start):
    model.vector = lambda text: [len(text), 1]
    embedder = (await start(**model.settings(embedding_model="vectors"))).embedder

    vectors = await embedder.embed(["x" * length for length in range(1, 41)])

    assert [round(x / y) for x, y in vectors] == list(range(1, 41))
    assert [math.hypot(*vector) for vector in vectors] == pytest.approx([1] * 40)
    assert len(await embedder.embed([""])) == 1
    model.vector = lambda _: [0, 0]
    with pytest.raises(BadAnswer, match="no direction"):
        await embedder.embed(["x"])


async def test_settings_that_cannot_work_are_refused_at_the_start(start, tmp_path, monkeypatch):
    with pytest.raises(InvalidRequest, match="Set PIECEWORK_MODEL_URL"):
        await start(model="small")
    with pytest.raises(InvalidRequest, match=r"tokenizer\.json.*PIECEWORK_EMBEDDING_FOLDER"):
        await start(embedding_model="local", embedding_folder=str(tmp_path))
    monkeypatch.delitem(sys.modules, "piecework_adapters.llm.local_embeddings")
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(InvalidRequest, match='needs the extra "embeddings"'):
        await start(embedding_model="local")


def test_the_server_imports_no_model_library_unasked():
    code = "import sys, piecework.server.main; print({'openai', 'onnxruntime'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_the_scripted_server_knows_a_schema_that_openai_refuses():
    loose = SCHEMA | {"properties": {"word": {"type": "object"}, "more": {"not": {}}}}
    faults = format_faults({"json_schema": {"name": "word", "strict": True, "schema": loose}})
    assert len(list(faults)) == 4

"""Chat endpoints as agents, and function tools as drafts."""

import json

import pytest

from piecework_adapters.connectors.agents import Source
from piecework_adapters.connectors.calls import Attachment
from piecework_adapters.connectors.openai.calling import describe
from piecework_adapters.connectors.openai.reading import read
from piecework_adapters.net.outbound import AnswerTooLarge
from piecework_schemas import limits
from piecework_schemas.errors import InvalidInput, InvalidRequest
from piecework_schemas.messages import Success, Usage
from piecework_schemas.validation import FieldSchema
from tests.harness.web_apis import (
    CAPABILITY,
    KEY,
    Folder,
    answering,
    completion,
    corpus_counts,
    required,
    runtime_of,
    web_api,
)

TEXT = {"type": "string"}
PARAMETERS = {"type": "object", "properties": {"city": TEXT}, "required": ["city"]}
FUNCTION = {"name": "weather", "description": "Tells the weather.", "parameters": PARAMETERS}
TOOL = {"type": "function", "function": FUNCTION}


@pytest.fixture
async def api():
    async with web_api(completion("Hello.")) as api:
        yield api


def ask(api, input=None, route=None, **keys):
    runtime = {"kind": "openai", "url": api.url, "model": "m", "routes": {CAPABILITY: route or {}}}
    return api.call(runtime, input or {"message": "Hi"}, **keys)


@pytest.mark.parametrize(
    "document",
    [
        [TOOL],
        TOOL,
        FUNCTION,
        {"functions": [FUNCTION]},
        {"model": "m", "messages": [], "tools": [TOOL], "functions": [FUNCTION]},
        {"tools": [FUNCTION | {"type": "function"}]},
        {"tools": [{"functionDeclarations": [FUNCTION]}]},
        [{"name": "weather", "input_schema": PARAMETERS}],
    ],
)
def test_tools_of_any_shape_become_a_draft(document):
    agent = read(document, Source(source_url="https://files.example/tools.json"))
    assert [(each.name, required(each.inputs)) for each in agent.operations] == [
        ("weather", {"city": "string"})
    ]
    assert runtime_of(agent).url is None
    assert "Set runtime.url" in agent.warnings[0]


def test_what_is_no_usable_function_is_skipped():
    twin = {"name": "twin"}
    agent = read([TOOL, {"type": "web_search"}, 7, twin, twin], Source())
    assert [each.name for each in agent.operations] == ["weather"]
    assert [each.name for each in agent.skipped] == ["web_search", "tool 3", "twin", "twin"]
    with pytest.raises(InvalidRequest, match="holds no function tools"):
        read({"tools": []}, Source())


def test_the_corpus_is_imported_whole(outside_files):
    counts = corpus_counts(outside_files, "openai-tools")
    assert len(counts) == 8
    for path, count in counts.items():
        document = json.loads(path.read_bytes())
        tools = document if isinstance(document, list) else document.get("tools")
        functions = [each.get("function", each) for each in tools or document["functions"]]
        operations = read(document, Source()).operations
        assert len(operations) == count
        for function, operation in zip(functions, operations, strict=True):
            assert [*required(operation.inputs)] == [
                name
                for name in function["parameters"].get("properties", ())
                if name in function["parameters"].get("required", ())
            ]
            for field in operation.inputs:
                FieldSchema(field.schema)


async def test_a_tool_bound_to_an_endpoint_is_run_there(api):
    api.answer = {"degrees": 9}
    runtime = runtime_of(read([TOOL], Source(url=f"{api.url}/tools")))
    assert await api.call(runtime, {"city": "Oslo"}) == Success({"result": {"degrees": 9}})
    called = {"name": "weather", "arguments": '{"city":"Oslo"}'}
    assert api.seen[0].json == {"id": "step_1", "type": "function", "function": called}
    api.answer = {"error": "No such city."}
    assert (await api.call(runtime, {"city": "Oz"})).message.endswith("No such city.")


async def test_a_tool_bound_to_a_model_is_answered_by_it(api):
    runtime = runtime_of(read([TOOL], Source(url=f"{api.url}/v1/chat/completions", target="m")))
    assert (await api.call(runtime, {"city": "Oslo"})).data == {"result": "Hello."}
    system, user = api.seen[0].json["messages"]
    assert api.seen[0].target == "/v1/chat/completions"
    assert system["content"].endswith("Tells the weather.")
    assert user["content"] == '{"city":"Oslo"}'


async def test_an_endpoint_is_described_by_its_models(api):
    async def imported(target):
        origin = Source(source_url=f"{api.url}/v1/", target=target)
        return runtime_of(read(await describe(api.access(), origin), origin))

    api.answer = {"data": [{"id": "small"}, {"id": "large"}]}
    assert (await imported("small")).url == f"{api.url}/v1"
    assert api.seen[0].target == "/v1/models"
    with pytest.raises(InvalidRequest, match='Choose one of: "large", "small"'):
        await imported(None)
    with pytest.raises(InvalidRequest, match='Did you mean "small"'):
        await imported("smal")
    api.answer = answering(404, "No list here.")
    assert (await imported("any")).model == "any"


async def test_a_saved_request_gives_the_instructions_and_the_outputs(api):
    request = {
        "model": "m",
        "messages": [{"role": "system", "content": "Find the city."}, {"role": "user"}],
        "response_format": {"json_schema": {"name": "locate", "schema": PARAMETERS}},
    }
    api.answer, agent = completion('{"city": "Oslo"}'), read(request, Source(url=api.url))
    assert required(agent.operations[0].outputs) == {"city": "string"}
    assert (await api.call(runtime_of(agent), {"message": "Hei"})).data == {"city": "Oslo"}
    assert [each["content"] for each in api.seen[0].json["messages"]] == ["Find the city.", "Hei"]


async def test_only_the_sellers_key_is_sent(api, monkeypatch):
    monkeypatch.setenv("OPENAI_ORG_ID", "the-operators")
    used = {"tokens": 30, "input_tokens": 20, "output_tokens": 10}
    assert await ask(api) == Success({"reply": "Hello."}, Usage(meters=used))
    assert api.seen[0].headers["Authorization"] == f"Bearer {KEY}"
    assert "the-operators" not in api.seen[0].headers.values()
    assert api.seen[0].json.keys() == {"model", "messages", "max_completion_tokens", "max_tokens"}
    await ask(api, credential=f"Bearer {KEY}")
    assert api.seen[1].headers["Authorization"] == f"Bearer {KEY}"


async def test_outputs_are_asked_for_in_a_strict_schema(api):
    person = {"properties": {"name": TEXT | {"maxLength": 9}, "url": TEXT}, "required": ["name"]}
    route = {"outputs": {"people": {"items": person}}, "optional_outputs": {"note": TEXT}}
    api.answer = completion('```json\n{"people": [{"name": "Ann", "url": null}], "note": null}```')
    assert (await ask(api, route=route)).data == {"people": [{"name": "Ann"}]}

    def closed(**properties):
        rules = {"required": [*properties], "additionalProperties": False}
        return {"type": "object", "properties": properties, **rules}

    maybe = {"anyOf": [TEXT, {"type": "null"}]}
    schema = closed(people={"type": "array", "items": closed(name=TEXT, url=maybe)}, note=maybe)
    asked = api.seen[0].json["response_format"]["json_schema"]
    assert asked == {"name": "result", "schema": schema, "strict": True}
    await ask(api, route={"outputs": {"anything": {"type": "object"}}})
    assert api.seen[1].json["response_format"]["json_schema"]["strict"] is False


async def test_tokens_stay_within_the_allowance(api):
    result = await ask(api, {"message": "word " * 8}, max_meters={"tokens": 25})
    assert api.seen[0].json["max_completion_tokens"] == 15
    assert result.usage.meters == {"tokens": 25, "input_tokens": 20, "output_tokens": 10}
    with pytest.raises(InvalidInput, match="about 50 tokens, and this call may use 25"):
        await ask(api, {"message": "word " * 40}, max_meters={"tokens": 25})
    api.answer = completion("Hello.") | {"usage": None}
    assert (await ask(api)).usage is None


async def test_a_file_is_sent_with_the_message(api):
    await ask(api, {"image": "file_1"}, files=Folder(file_1=Attachment("a", "image/png", b"png")))
    [_, image] = api.seen[0].json["messages"][0]["content"]
    assert image["image_url"] == {"url": "data:image/png;base64,cG5n"}


async def test_files_are_sent_in_the_order_of_the_input(api):
    before, after = (Attachment(name, "text/plain", b"") for name in ("before", "after"))
    await ask(api, {"pages": ["file_2", "file_1"]}, files=Folder(file_1=after, file_2=before))
    [_, *files] = api.seen[0].json["messages"][0]["content"]
    assert [file["text"] for file in files] == ["before:\n", "after:\n"]


async def test_a_text_file_is_sent_as_its_text_or_not_at_all(api):
    async def send(content):
        file = Attachment("a", "text/plain", content)
        await ask(api, {"notes": "file_1"}, files=Folder(file_1=file))

    await send("café".encode("utf-16"))
    with pytest.raises(InvalidInput, match="line 1: this is not text in UTF-8"):
        await send("café".encode("cp1252"))
    [request] = api.seen
    assert request.json["messages"][0]["content"][1]["text"] == "a:\ncafé"


@pytest.mark.parametrize(
    ("status", "body", "code", "cause"),
    [
        (200, completion('{"city": "Oslo"}', "length"), "cut_off", "cut off at 4,096 tokens"),
        (200, completion('{"city": "Oslo"}', "model_length"), "cut_off", "cut off"),
        (200, completion('{"city": "Oslo"}', "error"), "upstream_error", "stopped early"),
        (200, completion(None, refusal="I cannot help."), "refused", "I cannot help."),
        (200, completion("Oslo", "content_filter"), "refused", "content filter"),
        (200, completion(None, tool_calls=[{}]), "bad_answer", "called a tool"),
        (200, completion(" "), "empty_answer", "empty"),
        (200, completion("Oslo"), "bad_answer", "JSON that it was asked for"),
        (200, {"error": {"message": "Overloaded."}}, "upstream_error", "Overloaded."),
        (200, "<html>", "bad_answer", "not in OpenAI's format"),
        (400, {"error": {"message": "Too long."}}, "invalid_input", "Too long."),
        (404, {"error": {"message": "No such model."}}, "http_404", "No such model."),
        (500, "", "http_500", "HTTP 500"),
    ],
)
async def test_case_19_a_failure_shows_its_cause_and_no_answer(api, status, body, code, cause):
    api.answer = answering(status, body)
    failure = await ask(api, route={"outputs": {"city": TEXT}})
    assert (failure.code, failure.retryable, len(api.seen)) == (code, status == 500, 1)
    assert cause in failure.message
    assert "Oslo" not in failure.message


async def test_the_guards_word_is_passed_on(api):
    api.answer = completion("x" * limits.RESULT_BYTES)
    with pytest.raises(AnswerTooLarge):
        await ask(api)

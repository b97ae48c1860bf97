import json

import pytest

from piecework_adapters.connectors import documents, kinds
from piecework_adapters.connectors.agents import Source
from piecework_schemas.errors import InvalidRequest
from tests.harness.protocols import tool

CARD = {"name": "Agent", "skills": [{"id": "chat"}]}


def read(kind, document, **origin):
    return kinds.reading(kind).read(document, Source(**origin))


def required(fields):
    return {field.name: field.schema.get("type") for field in fields if field.required}


def required_by_its_author(entry, document):
    if "parameters" in entry:
        return {each["name"] for each in entry["parameters"] if each["required"]}
    schema = entry.get("inputSchema", {})
    if reference := schema.get("$ref"):
        schema = document["definitions"][reference.rpartition("/")[2]]
    return set(schema.get("required", ()))


@pytest.mark.parametrize("kind", ["a2a", "mcp"])
def test_real_files_are_read_whole_with_their_required_parameters_typed(outside_files, kind):
    paths = sorted((outside_files / "corpus" / kind).iterdir())
    assert paths
    for path in paths:
        document = documents.parse(path.read_bytes())
        inner = document.get("result", document) if isinstance(document, dict) else {}
        entries = inner.get("skills") or inner.get("tools") or document
        for entry, operation in zip(entries, read(kind, document).operations, strict=True):
            typed = {name for name, declared in required(operation.inputs).items() if declared}
            assert typed >= required_by_its_author(entry, document), (path.name, operation.name)
            assert required(operation.outputs)


@pytest.mark.parametrize(
    ("given", "advertised", "called"),
    [
        ("https://a.example", "", "https://a.example"),
        ("https://a.example/bot", "http://localhost:9999/", "https://a.example/bot"),
        ("https://a.example/bot", "https://b.example/bot", "https://a.example/bot"),
        ("https://a.example/bot", "https://a.example/bottle", "https://a.example/bot"),
        ("https://a.example/bot/.well-known/agent.json", "http://[", "https://a.example/bot"),
        ("https://a.example/.well-known/agent-card.json", "/rpc", "https://a.example/rpc"),
        ("https://a.example", "https://a.example/rpc", "https://a.example/rpc"),
        ("https://files.example/card.json", "https://b.example/rpc", "https://b.example/rpc"),
        (None, "https://b.example/rpc", "https://b.example/rpc"),
        (None, "http://0.0.0.0:8000", None),
    ],
)
def test_a_card_never_leads_away_from_its_publishers_address(given, advertised, called):
    card = CARD | {"url": advertised}
    assert read("a2a", card, source_url=given).runtime({}).url == called
    chosen = read("a2a", card, source_url=given, url="https://chosen.example")
    assert chosen.runtime({}).url == "https://chosen.example"


def test_a_cards_shape_outranks_the_version_that_it_claims():
    def spoken(**keys):
        runtime = read("a2a", CARD | keys).runtime({})
        return runtime.protocol, runtime.binding, runtime.key_header

    url = {"url": "https://a.example"}
    grpc, rest = (url | {"protocolBinding": name} for name in ("GRPC", "HTTP+JSON"))
    key = {"key": {"apiKeySecurityScheme": {"location": "header", "name": "X-Key"}}}
    assert spoken(**url, protocolVersion="1.0") == ("0.3", "jsonrpc", None)
    assert spoken(supportedInterfaces=[grpc, rest], protocolVersion="0.2") == ("1.0", "rest", None)
    older = url | {"protocolVersion": "0.3"}
    assert spoken(supportedInterfaces=[older], securitySchemes=key) == ("0.3", "jsonrpc", "X-Key")


def test_a_list_of_tools_is_found_in_any_wrapping():
    one, schema = tool("one"), tool("one")["inputSchema"]
    shapes = [
        one,
        [one],
        {"result": {"tools": [one]}},
        [{"tools": [], "nextCursor": ""}, {"tools": [one]}],
        {"tools": {"one": {"input_schema": json.dumps(schema)}}},
        [{"name": "one", "arguments": [{"name": "text", "type": "string", "required": True}]}],
        {"tools": [tool("one", inputSchema={"$ref": "#/$defs/In"})], "$defs": {"In": schema}},
    ]
    for document in shapes:
        (operation,) = read("mcp", document).operations
        assert (operation.name, required(operation.inputs)) == ("one", {"text": "string"})


def test_broken_tools_are_named_and_annotations_tell_of_effects():
    tools = [
        tool("look", annotations={"readOnlyHint": True, "destructiveHint": True}),
        tool("drop", annotations={"readOnlyHint": False}),
        tool("look"),
        tool("odd", inputSchema=7),
        None,
    ]
    agent = read("mcp", tools)
    assert {each.name: each.effects for each in agent.operations} == {
        "look": "none",
        "drop": "destructive",
    }
    assert [each.name for each in agent.skipped] == ["look", "odd", "#5"]
    assert agent.runtime({}).is_bridged


def test_an_output_that_may_be_null_is_optional_and_a_list_may_be_empty():
    properties = {"hits": {"type": "array"}, "next": {"type": ["string", "null"]}}
    schema = {"type": "object", "properties": properties, "required": ["hits", "next"]}
    hits, after, *rest = read("mcp", [tool("find", outputSchema=schema)]).operations[0].outputs
    assert (hits.required, hits.schema["minItems"], after.required) == (True, 0, False)
    assert [(each.path, each.required) for each in rest] == [
        ("$other_text", False),
        ("$files", False),
    ]


@pytest.mark.parametrize("kind", ["a2a", "mcp"])
def test_another_document_is_refused(kind):
    for document in (None, "text", [1], {}, {"openapi": "3.1.0"}):
        with pytest.raises(InvalidRequest, match="This is not"):
            read(kind, document)

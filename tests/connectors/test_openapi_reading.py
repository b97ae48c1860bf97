"""An API's document becomes operations with named, typed fields."""

import pytest

from piecework_adapters.connectors import documents
from piecework_adapters.connectors.agents import Source
from piecework_adapters.connectors.openapi.reading import read
from piecework_schemas import wire
from piecework_schemas.errors import InvalidRequest
from piecework_schemas.manifests import Runtime
from piecework_schemas.runtimes import Auth
from piecework_schemas.validation import FieldSchema
from tests.harness.web_apis import by_path, corpus_counts, required, runtime_of

TEXT, WHOLE = {"type": "string"}, {"type": "integer"}
SOURCE = "https://docs.example/specs/api.json"


def ref(name):
    return {"$ref": f"#/components/schemas/{name}"}


def as_json(schema):
    return {"content": {"application/json": {"schema": schema}}}


def document(paths=None, schemas=None, **keys):
    paths = paths or {"/a": {"get": {}}}
    return {"openapi": "3.0.3", "paths": paths, "components": {"schemas": schemas or {}}} | keys


def only(**operation):
    [found] = read(document({"/a": {"post": operation}}), Source()).operations
    return found


def test_case_15_references_do_not_empty_an_import():
    schemas = {
        "Order": {"required": ["count"], "properties": {"count": WHOLE, "to": ref("Address")}},
        "Address": {"type": "object", "required": ["city"], "properties": {"city": TEXT}},
        "Node": {"properties": {"label": TEXT, "next": ref("Node")}},
    }
    paths = {
        f"/{name}": {"post": {"operationId": name, "requestBody": as_json(ref(name))}}
        for name in ("Order", "Missing", "Node")
    }
    agent = read(document(paths, schemas), Source())
    order, node = agent.operations
    assert required(order.inputs) == {"body.count": "integer"}
    assert by_path(order.inputs)["body.to"].schema == schemas["Address"]
    assert FieldSchema(node.inputs[1].schema).accepts({"next": {"next": {"label": "deep"}}})
    [broken] = agent.skipped
    assert broken.name == "Missing"
    assert '"#/components/schemas/Missing" points at nothing' in broken.reason


@pytest.mark.parametrize(
    ("operation", "reason"),
    [
        (None, "not an object"),
        ({"parameters": [{"in": "query"}]}, 'needs a "name"'),
        ({"parameters": {"a": 1}}, "not a list"),
        ({"parameters": [{"$ref": "https://specs.invalid/a.json"}]}, "leads out of the document"),
        ({"requestBody": "text"}, "requestBody is not an object"),
        (
            {"requestBody": {"content": {"text/xml": {"schema": {"properties": {"a": TEXT}}}}}},
            "Offer JSON or a form",
        ),
    ],
)
def test_a_broken_operation_is_skipped_with_its_reason(operation, reason):
    agent = read(document({"/a": {"get": {}, "post": operation}}), Source())
    assert [each.name for each in agent.operations] == ["GET /a"]
    assert [(each.name, reason in each.reason) for each in agent.skipped] == [("POST /a", True)]


def test_names_are_distinct_and_do_not_depend_on_order():
    paths = {
        "/a": {"get": {"operationId": "find"}, "put": {"operationId": "save"}},
        "/b": {"get": {"operationId": "find"}, "delete": {}},
    }
    for ordered in (paths, dict(reversed(paths.items()))):
        operations = read(document(ordered), Source()).operations
        assert {each.name: each.effects for each in operations} == {
            "find GET /a": "none",
            "find GET /b": "none",
            "save": "destructive",
            "DELETE /b": "destructive",
        }


def test_parameters_are_inherited_overridden_and_implied_by_the_path():
    def parameter(name, place, schema, **keys):
        return {"name": name, "in": place, "schema": schema, **keys}

    shared = [parameter("id", "path", TEXT), parameter("id", "query", TEXT)]
    own = [parameter("id", "path", WHOLE), parameter("Host", "header", TEXT, required=True)]
    paths = {"/a/{id}/{part}": {"parameters": shared, "get": {"parameters": own}}}
    [operation] = read(document(paths), Source()).operations
    assert required(operation.inputs) == {"path.id": "integer", "path.part": "string"}
    assert by_path(operation.inputs).keys() == {"path.id", "path.part", "query.id"}


def test_each_direction_has_its_own_properties():
    properties = {"id": WHOLE | {"readOnly": True}, "password": TEXT | {"writeOnly": True}}
    user = as_json({"required": ["id", "password"], "properties": properties})
    operation = only(requestBody=user, responses={"201": user, "400": as_json(TEXT)})
    assert [field.path for field in operation.inputs] == ["body.password"]
    assert [field.path for field in operation.outputs] == ["body.id", "rest", "header.location"]
    assert operation.route.answer_properties == ("id", "password")


@pytest.mark.parametrize(
    ("responses", "promised", "others"),
    [
        ({"204": {}}, {"status": "integer"}, ["body"]),
        ({"200": {"description": "OK"}}, {"status": "integer"}, ["body", "file"]),
        ({"2XX": as_json({"items": TEXT})}, {"body": "array"}, []),
        ({"default": as_json(WHOLE)}, {"body": "integer"}, []),
        ({"200": as_json(WHOLE), "204": {}}, {"status": "integer"}, ["body"]),
        ({"200": {"content": {"text/csv": {}}}}, {"body": "string"}, []),
        ({"200": {"$ref": "#/nowhere"}}, {"status": "integer"}, ["body", "file"]),
        (
            {"200": as_json({"required": ["a"], "properties": {"a": TEXT | {"nullable": True}}})},
            {"status": "integer"},
            ["body.a", "rest"],
        ),
    ],
)
def test_an_output_is_required_only_where_every_success_has_it(responses, promised, others):
    outputs = only(responses=responses).outputs
    assert required(outputs) == promised
    assert [field.path for field in outputs if not field.required] == others


def test_an_empty_list_is_an_honest_answer_unless_the_document_forbids_it():
    def allows_empty(schema):
        return FieldSchema(only(responses={"200": as_json(schema)}).outputs[0].schema).allows_empty

    assert allows_empty({"type": "array"})
    assert not allows_empty({"type": "array", "minItems": 1})


VARIABLE = {"url": "https://{zone}.example:{port}/v1", "variables": {"port": {"default": 8443}}}
FILLED = VARIABLE | {"variables": VARIABLE["variables"] | {"zone": {"enum": ["eu"]}}}


@pytest.mark.parametrize(
    ("keys", "origin", "url"),
    [
        ({"servers": [FILLED]}, Source(), "https://eu.example:8443/v1"),
        ({"servers": [VARIABLE]}, Source(), None),
        ({"servers": [FILLED]}, Source(url="https://own.example"), "https://own.example"),
        ({"servers": [{"url": "../v2/"}]}, Source(source_url=SOURCE), "https://docs.example/v2"),
        ({"servers": [{"url": "/v2"}]}, Source(), None),
        ({}, Source(source_url=SOURCE), "https://docs.example"),
        (
            {"servers": [{"url": "http://localhost:3000/v1"}]},
            Source(source_url=SOURCE),
            "https://docs.example/v1",
        ),
        (
            {"servers": [{"url": "http://127.0.0.1"}, {"url": "api.example/v1"}]},
            Source(),
            "https://api.example/v1",
        ),
        ({"host": "a.example", "basePath": "/v1"}, Source(), "https://a.example/v1"),
        ({"host": "a.example", "schemes": ["ws", "http"]}, Source(), "http://a.example"),
    ],
)
def test_the_server_is_worked_out(keys, origin, url):
    agent = read(document(**keys), origin)
    assert runtime_of(agent).url == url
    assert any("runtime.url" in warning for warning in agent.warnings) == (url is None)


def test_the_scheme_that_serves_most_operations_is_chosen_and_is_no_input():
    schemes = {"key": {"type": "apiKey", "in": "query", "name": "key"}, "user": {"type": "basic"}}
    key = {"name": "key", "in": "query", "type": "string", "required": True}
    paths = {"/a": {"get": {"parameters": [key]}, "put": {}, "post": {"security": [{"user": []}]}}}
    agent = read(document(paths, securityDefinitions=schemes, security=[{"key": []}]), Source())
    assert agent.runtime({}).auth == Auth("query", "key")
    assert agent.operations[0].inputs == ()
    assert 'these ask for another: "POST /a"' in agent.warnings[-1]


def test_a_key_that_is_declared_as_a_parameter_is_noticed():
    def asking_for(name):
        parameter = {"name": name, "in": "header", "required": True, "schema": TEXT}
        return read(document({"/a": {"get": {"parameters": [parameter]}}}), Source())

    agent = asking_for("Authorization")
    assert (agent.runtime({}).auth, agent.operations[0].inputs) == (
        Auth("header", "Authorization"),
        (),
    )
    assert 'may be your key: "X-Api-Key"' in asking_for("X-Api-Key").warnings[-1]


@pytest.mark.parametrize("unusable", [None, [], "<html>", {"name": "a card"}])
def test_another_kind_of_document_is_refused(unusable):
    with pytest.raises(InvalidRequest, match="not an OpenAPI document"):
        read(unusable, Source())


def test_a_bomb_refuses_the_whole_document():
    schemas = {f"s{n}": {"items": [ref(f"s{n + 1}") for _ in range(10)]} for n in range(20)}
    with pytest.raises(InvalidRequest, match="references that multiply"):
        read(
            document({"/a": {"get": {"responses": {"200": as_json(ref("s0"))}}}}, schemas), Source()
        )


def damaged(value):
    """Each copy of a document that has one part of the wrong type."""
    yield from (None, 1, "text", [[]], {"a": {}})
    if isinstance(value, dict):
        yield from (value | {key: each} for key, held in value.items() for each in damaged(held))
    elif isinstance(value, list):
        yield from ([each, *value[1:]] for each in damaged(value[0]))


def test_no_damage_to_a_document_crashes_its_reader():
    listing = {"name": "a", "in": "query", "style": "form", "explode": True, "schema": ref("A")}
    upload = {"name": "b", "in": "formData", "type": "array", "collectionFormat": "ssv"}
    form = {"schema": ref("A"), "encoding": {"a": {"style": "deepObject", "contentType": "a/b"}}}
    post = {
        "operationId": "a",
        "parameters": [listing],
        "servers": [FILLED],
        "requestBody": {"content": {"application/x-www-form-urlencoded": form}},
        "responses": {"200": as_json(ref("A")), "201": {"schema": TEXT}},
    }
    whole = document(
        {"/a/{b}": {"post": post, "put": {"parameters": [upload], "consumes": ["a/b"]}}},
        {"A": {"type": "object", "required": ["a"], "properties": {"a": {"items": TEXT}}}},
        security=[{"key": ["scope"]}],
        securityDefinitions={"key": {"type": "apiKey", "in": "header", "name": "Key"}},
    )
    copies = [each for each in damaged(whole) if isinstance(each, dict) and "paths" in each]
    assert len(copies) > 300
    for copy in copies:
        agent = read(copy, Source())
        routes = {f"c{number}": each.route for number, each in enumerate(agent.operations)}
        wire.decode(wire.encode(agent.runtime(routes)), Runtime)


def required_parameters(whole, operation):
    def followed(node):
        for step in node["$ref"].split("/")[1:] if "$ref" in node else ():
            node = (whole if "$ref" in node else node)[step]
        return node

    item = whole["paths"][operation.route.path]
    written = item.get("parameters", []) + item[operation.route.method.lower()].get(
        "parameters", []
    )
    return {p["name"] for p in map(followed, written) if p.get("required") and p["in"] != "body"}


def test_the_corpus_is_imported_whole(outside_files):
    counts = corpus_counts(outside_files, "openapi")
    assert len(counts) == 13
    for path, count in counts.items():
        whole = documents.parse(path.read_bytes())
        operations = read(whole, Source()).operations
        assert len({each.name for each in operations}) == count, path.name
        for operation in operations:
            typed = {f.name for f in operation.inputs if f.required and "type" in f.schema}
            assert typed == {field.name for field in operation.inputs if field.required}
            assert typed >= required_parameters(whole, operation) - {"Authorization"}
            for field in operation.inputs + operation.outputs:
                FieldSchema(field.schema)

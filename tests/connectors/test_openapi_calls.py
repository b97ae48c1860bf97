"""What reaches a web API, and what comes of its answers."""

from base64 import b64encode

import pytest
from aiohttp import web

from piecework_adapters.connectors.agents import Source
from piecework_adapters.connectors.calls import Attachment
from piecework_adapters.connectors.openapi.reading import read
from piecework_schemas.errors import InvalidInput
from piecework_schemas.messages import Success
from tests.harness.web_apis import CAPABILITY, KEY, Folder, answering, by_path, runtime_of, web_api

TEXT = {"type": "string"}
COLOURS, SHADES = ["blue", "black"], {"R": 100, "G": 200}
FORM = "application/x-www-form-urlencoded"


@pytest.fixture
async def api():
    async with web_api({"done": True}) as api:
        yield api


def described(api, path="/a", method="post", **operation):
    return read({"paths": {path: {method: operation}}}, Source(url=f"{api.url}/v1/"))


def imported(api, path="/a", method="post", **operation):
    return runtime_of(described(api, path, method, **operation))


def by_hand(api, auth=None, **route):
    runtime = {"kind": "openapi", "url": api.url, "routes": {CAPABILITY: {"path": "/a"} | route}}
    return runtime | ({"auth": auth} if auth else {})


def parameter(name, place, value="", **keys):
    kind = {str: "string", list: "array", dict: "object"}[type(value)]
    return {"name": name, "in": place, "schema": {"type": kind}, **keys}


@pytest.mark.parametrize(
    ("place", "style", "explode", "written"),
    [
        ("path", "simple", False, ["/blue,black", "/R,100,G,200"]),
        ("path", "simple", True, ["/blue,black", "/R=100,G=200"]),
        ("path", "label", False, ["/.blue,black", "/.R,100,G,200"]),
        ("path", "label", True, ["/.blue.black", "/.R=100.G=200"]),
        ("path", "matrix", False, ["/;c=blue,black", "/;c=R,100,G,200"]),
        ("path", "matrix", True, ["/;c=blue;c=black", "/;R=100;G=200"]),
        ("query", "form", True, ["?c=blue&c=black", "?R=100&G=200"]),
        ("query", "form", False, ["?c=blue,black", "?c=R,100,G,200"]),
        ("query", "spaceDelimited", False, ["?c=blue%20black", "?c=R%20100%20G%20200"]),
        ("query", "pipeDelimited", False, ["?c=blue%7Cblack", "?c=R%7C100%7CG%7C200"]),
        (
            "query",
            "deepObject",
            True,
            ["?c%5B0%5D=blue&c%5B1%5D=black", "?c%5BR%5D=100&c%5BG%5D=200"],
        ),
    ],
)
async def test_each_style_is_written_as_specified(api, place, style, explode, written):
    for value in (COLOURS, SHADES):
        declared = parameter("c", place, value, style=style, explode=explode)
        runtime = imported(api, "/a/{c}" if place == "path" else "/a", parameters=[declared])
        await api.call(runtime, {place: {"c": value}})
    assert [seen.target.removeprefix("/v1/a") for seen in api.seen] == written


async def test_headers_cookies_and_json_parameters(api):
    parameters = [
        parameter("X-Shades", "header", SHADES, explode=True),
        parameter("one", "cookie"),
        parameter("many", "cookie", COLOURS, explode=False),
        {"name": "where", "in": "query", "content": {"application/json": {}}},
    ]
    given = {"header": {"X-Shades": SHADES}, "cookie": {"one": "a; admin=1", "many": COLOURS}}
    query = {"query": {"where": {"a": 1}, "exact": True, "count": 2.0, "unset": None}}
    await api.call(imported(api, parameters=parameters), given | query)
    [seen] = api.seen
    assert seen.target == "/v1/a?where=%7B%22a%22%3A1%7D&exact=true&count=2"
    assert seen.headers["X-Shades"] == "R=100,G=200"
    assert seen.headers["Cookie"] == "one=a%3B%20admin%3D1; many=blue,black"
    assert (seen.headers["Idempotency-Key"], seen.headers["Piecework-Hops"]) == ("step_1", "1")


async def test_a_customers_text_stays_text(api):
    text = "é/b?c=d&e#f;g,h%2F{i}@+ \\"
    api.answer = lambda request: {"parts": request.url.parts, "query": [*request.query.items()]}
    runtime = imported(api, "/a/{id}/z?fixed=1")
    result = await api.call(runtime, {"path": {"id": text}, "query": {"q": text}})
    assert result.data["body"] == {
        "parts": ["/", "v1", "a", text, "z"],
        "query": [["fixed", "1"], ["q", text]],
    }
    assert not set(";,@") & set(api.seen[0].target)


@pytest.mark.parametrize(
    "given",
    [
        *({"path": {"id": id}} for id in ("", ".", "..", "../admin", "a\\..\\b", "..;", [])),
        {"header": {"X-Note": "a\r\nX-Admin: 1"}},
        {"query": {"free": {"Limit": "9"}}},
        {"query": {"free": {"limit[]": "9"}}},
        {"query": {"free": {"_method": "DELETE"}}},
        {"query": {"closed": {"admin": "1"}}},
        {"query": {"limit": {"admin": "1"}}},
        {"query": {"deep": {"a][b": "1"}}},
        {"query": {"piped": ["a|b"]}},
        {"query": {"limit": "9" * 20_000}},
    ],
)
async def test_a_value_that_would_become_something_else_is_never_sent(api, given):
    parameters = [
        parameter("limit", "query"),
        parameter("free", "query", {}),
        parameter("closed", "query", schema={"properties": {"colour": TEXT}}),
        parameter("deep", "query", {}, style="deepObject"),
        parameter("piped", "query", [], style="pipeDelimited"),
    ]
    with pytest.raises(InvalidInput):
        await api.call(imported(api, "/a/{id}", parameters=parameters), {"path": {"id": 1}} | given)
    assert api.seen == []


@pytest.mark.parametrize(
    ("auth", "header", "value"),
    [
        (None, "Authorization", f"Bearer {KEY}"),
        ({"scheme": "basic"}, "Authorization", f"Basic {b64encode(KEY.encode()).decode()}"),
        ({"scheme": "header", "name": "Key"}, "Key", KEY),
        ({"scheme": "cookie", "name": "Key"}, "Cookie", f"Key={KEY}"),
        ({"scheme": "query", "name": "Key"}, None, f"/a?Key={KEY}"),
    ],
)
async def test_the_credential_goes_to_its_place_and_cannot_be_replaced(api, auth, header, value):
    place = auth["scheme"] if auth and "name" in auth else "header"
    forged = {"key": "forged"} if auth and "name" in auth else {"authorization": "forged"}
    await api.call(by_hand(api, auth), {place: forged})
    [seen] = api.seen
    assert (seen.headers.getall(header) if header else [seen.target]) == [value]


async def test_an_operations_own_server_gets_no_credential_and_is_not_named(api):
    async with web_api() as other:
        other.answer = answering(400, f"Nothing is at {other.url}/a")
        failure = await api.call(by_hand(api, url=other.url), {})
    assert "Authorization" not in other.seen[0].headers
    assert failure.message == "The agent answered HTTP 400. Nothing is at [hidden]"


async def test_bodies_are_written_in_their_media_types(api):
    record = {"schema": {"properties": {"a": TEXT, "b": {"type": "object"}}}}
    form = record | {"encoding": {"b": {"style": "deepObject"}}}
    for media_type, entry, given, sent in [
        ("application/json", record, {}, b"{}"),
        ("application/vnd.a+json", {"schema": {"items": TEXT}}, {"body": ["é"]}, '["é"]'.encode()),
        (FORM, form, {"body": {"a": "1&c=2", "b": {"d": 3}}}, b"a=1%26c%3D2&b%5Bd%5D=3"),
        ("text/csv", {}, {"body": "a,b"}, b"a,b"),
        ("image/png", {}, {"body": "file_1"}, b"\x89PNG"),
    ]:
        runtime = imported(api, requestBody={"content": {media_type: entry}})
        await api.call(runtime, given, Folder(file_1=Attachment("a", "image/png", b"\x89PNG")))
        assert (api.seen[-1].headers["Content-Type"], api.seen[-1].body) == (media_type, sent)


async def test_values_keep_their_meaning(api):
    parameters = [
        parameter("path", "query", allowReserved=True),
        parameter("ids", "query", [], allowReserved=True, explode=False),
        parameter("session", "cookie"),
        {"name": "where", "in": "query", "content": {"application/json": {}}},
    ]
    query = {"path": "a/b:c,d&e#f+", "ids": ["a/b", "c,d"], "where": None, "no": False, "none": ""}
    body = {"whole": 2.0, "large": 2**70, "part": 1.05, "due": None, "text": "2.0"}
    given = {"query": query, "cookie": {"session": "YQ/b+=="}, "body": body}
    await api.call(imported(api, parameters=parameters), given)
    await api.call(imported(api), {})
    full, bare = api.seen
    assert full.target == "/v1/a?path=a/b:c,d%26e%23f%2B&ids=a/b,c%2Cd&where=null&no=false&none="
    assert full.headers["Cookie"] == "session=YQ/b+=="
    assert full.body == b'{"whole":2,"large":%d,"part":1.05,"due":null,"text":"2.0"}' % 2**70
    assert "Content-Type" not in bare.headers


@pytest.mark.parametrize(
    ("content", "body", "sent"),
    [
        ({"image/*": {}}, "file_1", ("image/png", b"PNG")),
        ({"image/jpeg": {}, "image/png": {}}, "file_1", ("image/png", b"PNG")),
        ({"text/plain; charset=latin1": {}}, "é", ("text/plain; charset=latin1", b"\xe9")),
        ({"application/json": {}}, None, ("application/json", b"null")),
        ({FORM: {}}, {"to": {"a": 1}, "n": [1, 2]}, (FORM, b"to=%7B%22a%22%3A1%7D&n=1&n=2")),
    ],
)
async def test_a_body_has_a_type_that_the_document_offers(api, content, body, sent):
    files = Folder(file_1=Attachment("a", "image/png", b"PNG"))
    await api.call(imported(api, requestBody={"content": content}), {"body": body}, files)
    assert (api.seen[0].headers["Content-Type"], api.seen[0].body) == sent


async def test_a_forms_parts_follow_their_encodings(api):
    async def note_parts(request):
        api.parts = [
            (part.name, part.headers.get("Content-Type"), await part.read())
            async for part in await request.multipart()
        ]
        return {}

    api.answer, listing = note_parts, {"type": "array"}
    properties = dict.fromkeys(("tags", "ids", "each"), listing) | {"note": TEXT}
    encoding = {
        "tags": {"contentType": "application/json"},
        "ids": {"explode": False},
        "note": {"contentType": "text/markdown"},
    }
    form = {"schema": {"properties": properties}, "encoding": encoding}
    runtime = imported(api, requestBody={"content": {"multipart/form-data": form}})
    await api.call(runtime, {"body": {"tags": ["a"], "ids": [1, 2], "each": [1, 2], "note": "# A"}})
    assert api.parts == [
        ("tags", "application/json", b'["a"]'),
        ("ids", None, b"1,2"),
        ("each", None, b"1"),
        ("each", None, b"2"),
        ("note", "text/markdown", b"# A"),
    ]


async def test_other_properties_cannot_stand_in_for_described_ones(api):
    properties = {"name": TEXT, "role": TEXT | {"readOnly": True}}
    schema = {"properties": properties, "additionalProperties": True}
    runtime = imported(api, requestBody={"content": {"application/json": {"schema": schema}}})
    await api.call(runtime, {"body": {"name": "a"}, "rest": {"size": 1}})
    with pytest.raises(InvalidInput):
        await api.call(runtime, {"rest": {"Role": "admin"}})
    assert [seen.json for seen in api.seen] == [{"name": "a", "size": 1}]


@pytest.mark.parametrize(
    ("accept", "may_store", "came"),
    [(None, False, "image/png"), ("application/pdf", True, "application/json")],
)
async def test_an_answer_with_no_place_among_the_outputs_is_no_result(api, accept, may_store, came):
    api.answer = lambda _: web.Response(body=b'{"state": "queued"}', content_type=came)
    result = await api.call(by_hand(api, accept=accept), {}, Folder(may_store))
    assert result.code == "bad_answer"


async def test_swagger_2_lists_and_forms(api):
    def listing(name, place, **keys):
        return {"name": name, "in": place, "type": "array", "items": TEXT, **keys}

    parameters = [
        listing("a", "query"),
        listing("b", "query", collectionFormat="multi"),
        listing("c", "formData", collectionFormat="tsv"),
    ]
    given = {"query": {"a": COLOURS, "b": COLOURS}, "body": {"c": COLOURS}}
    await api.call(imported(api, parameters=parameters), given)
    assert api.seen[0].target == "/v1/a?a=blue,black&b=blue&b=black"
    assert api.seen[0].body == b"c=blue%09black"


async def test_files_go_up_in_a_form_and_come_back_as_files(api):
    async def convert(request):
        form = await request.post()
        with form["scan"].file as scan:
            api.form = (form["note"], form["scan"].filename, scan.read(), len(form))
        named = {"Content-Disposition": 'attachment; filename="out.pdf"'}
        return web.Response(body=b"%PDF", content_type="application/pdf", headers=named)

    api.answer, note = convert, '\r\n--x\r\nContent-Disposition: form-data; name="admin"\r\n\r\n1'
    parameters = [
        {"name": "scan", "in": "formData", "type": "file"},
        {"name": "note", "in": "formData", "type": "string"},
    ]
    responses = {"200": {"schema": {"type": "file"}}}
    agent = described(api, parameters=parameters, responses=responses)
    [operation] = agent.operations
    assert by_path(operation.inputs)["body.scan"].schema["format"] == "file"
    assert operation.outputs[0].schema == {"type": "string", "format": "file"}
    files = Folder(may_store=True, file_1=Attachment('a"b.png', "image/png", b"\x89PNG"))
    result = await api.call(runtime_of(agent), {"body": {"scan": "file_1", "note": note}}, files)
    assert api.form == (note, "a%22b.png", b"\x89PNG", 2)
    assert result.data["body"] == "file_stored"
    assert files.stored == [Attachment("out.pdf", "application/pdf", b"%PDF")]


@pytest.mark.parametrize(
    ("promised", "declared", "body", "is_result"),
    [
        ("application/pdf", "text/html", "\n<!-- proxy --><!DOCTYPE html><p>Sign in", False),
        ("image/png", "image/png", "<html><p>Not found", False),
        ("text/csv", "text/html", "<html lang=en>", False),
        ("application/octet-stream", "text/html", "<html>", False),
        ("application/octet-stream", "application/octet-stream", "<html>", True),
        ("text/csv", "text/html", "a,b", True),
        ("text/html", "text/html", "<html>", True),
    ],
)
async def test_a_web_page_is_no_result_where_another_type_was_promised(
    api, promised, declared, body, is_result
):
    api.answer, files = answering(200, body, **{"Content-Type": declared}), Folder(may_store=True)
    result = await api.call(by_hand(api, method="GET", accept=promised), {}, files)
    assert isinstance(result, Success) == bool(files.stored) == is_result


def labelled(body, content_type):
    return {"body": body, "headers": {"Content-Type": content_type}}


@pytest.mark.parametrize("content_type", ["text/plain", "application/json"])
async def test_an_answer_that_does_not_fit_its_encoding_is_no_result(api, content_type):
    api.answer = lambda _: web.Response(**labelled(b'"caf\xe9"', content_type))
    result = await api.call(by_hand(api, accept=content_type), {})
    assert (result.code, result.retryable) == ("bad_answer", False)


@pytest.mark.parametrize(
    ("accept", "answer", "body"),
    [
        (None, {"status": 204}, None),
        (None, {"text": "[1]", "content_type": "application/json"}, [1]),
        (None, labelled("“é”".encode("cp1252"), "text/plain; charset=ISO-8859-1"), "“é”"),
        (None, labelled("水車".encode("cp932"), "text/plain; charset=windows-31j"), "水車"),
        (None, labelled("é".encode("utf-16"), "text/plain"), "é"),
        (None, labelled(b"<meta charset=koi8-r>\xd1", "text/html"), "<meta charset=koi8-r>я"),
        ("application/json", {"text": "\ufeff[1]"}, [1]),
        ("text/plain", {"text": "1"}, "1"),
        ("application/json", {"text": '{"error": null, "ok": true}'}, {"error": None, "ok": True}),
    ],
)
async def test_answers_are_read(api, accept, answer, body):
    api.answer = lambda _: web.Response(**answer)
    result = await api.call(by_hand(api, accept=accept), {})
    assert result == Success({"status": answer.get("status", 200), "body": body})


@pytest.mark.parametrize(
    ("method", "status", "code", "retryable", "nothing_done"),
    [
        ("POST", 400, "invalid_input", False, True),
        ("GET", 404, "invalid_input", False, True),
        ("POST", 403, "http_403", False, True),
        ("POST", 429, "http_429", True, True),
        ("GET", 500, "http_500", True, False),
        ("POST", 500, "http_500", False, False),
        ("POST", 303, "http_303", False, False),
    ],
)
async def test_a_status_says_whose_fault_it_is(api, method, status, code, retryable, nothing_done):
    api.answer = answering(status, {"errors": [{"detail": "No such city."}], "data": "unpaid"})
    failure = await api.call(by_hand(api, method=method), {"query": {"city": "Oz"}})
    assert (failure.code, failure.retryable, failure.nothing_done) == (
        code,
        retryable,
        nothing_done,
    )
    assert failure.message == f"The agent answered HTTP {status}. No such city."


@pytest.mark.parametrize(
    ("status", "body", "ending"),
    [
        (200, {"isError": True, "content": [{"text": "Out of stock."}]}, "Out of stock."),
        (200, {"ok": False, "error": "not_in_channel", "more": 1}, "not_in_channel"),
        (200, {"error": {"message": "Quota spent."}}, "Quota spent."),
        (200, {"status": "error", "message": "Quota spent."}, "Quota spent."),
        (200, {"success": False, "message": "Quota spent.", "data": None}, "Quota spent."),
        (200, "<html>Sign in</html>", "HTTP 200, but not in JSON."),
        (502, "<html>Bad gateway</html>", "HTTP 502."),
        (401, {"error": "The key the-s…key is wrong."}, "must set or renew its credential."),
    ],
)
async def test_case_19_a_failure_is_never_read_as_a_success(api, status, body, ending):
    api.answer = answering(status, body)
    assert (await api.call(by_hand(api, accept="application/json"), {})).message.endswith(ending)

"""The round trip of an OpenAPI document's operations, against a mock on loopback."""

import asyncio
import json
import re
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple

import httpx
from aiohttp import web
from werkzeug import Request

from benchmarks.round_trip import swagger
from benchmarks.round_trip.orders import Listing, MismatchError, Verdict, require_same
from benchmarks.round_trip.requests import Order
from benchmarks.round_trip.values import Json, NoValueError, Upload, Values
from piecework_adapters.connectors.documents import parse

_METHODS = ("get", "head", "options", "post", "put", "patch", "delete", "trace")
_PNG = b"\x89PNG\r\n\x1a\n\x00\xff\xfe"
_UNDESCRIBED = (
    ("application/json", {"a": [0, None]}),
    ("text/plain", "Done é"),
    ("image/png", _PNG),
)
_REPORTS_AN_ERROR = re.compile("errors?|isError")
#: How many of the optional parts a round has, in turn.
_FULLNESS = (0.9, 0.0, 0.5)


class Answer(NamedTuple):
    status: int
    media_type: str | None = None
    value: Any = None

    def response(self) -> web.Response:
        if self.media_type is None:
            return web.Response(status=self.status)
        body = json.dumps(self.value) if _is_json(self.media_type) else self.value
        content = body if isinstance(body, bytes) else body.encode()
        return web.Response(status=self.status, body=content, content_type=self.media_type)


class Mock:
    def __init__(self) -> None:
        self.url = ""
        self.answer = Answer(200)
        #: Each request, with its path as it was sent.
        self.seen: list[tuple[Request, str]] = []

    async def handle(self, request: web.BaseRequest) -> web.Response:
        path, _, query = request.raw_path.partition("?")
        copy = Request.from_values(
            method=request.method,
            query_string=query,
            headers=[*request.headers.items()],
            data=await request.read(),
        )
        copy.get_data()
        self.seen.append((copy, path))
        return self.answer.response()


@asynccontextmanager
async def _mock() -> AsyncIterator[Mock]:
    mock = Mock()
    runner = web.ServerRunner(web.Server(mock.handle), shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    mock.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
    try:
        yield mock
    finally:
        await runner.cleanup()


async def round_trips(
    http: httpx.AsyncClient, file: Path, *, seed: int, rounds: int, every: int = 1
) -> list[Verdict]:
    """Imports the file, and tries one in `every` of its operations. It calls only the mock."""
    document = parse(content := await asyncio.to_thread(file.read_bytes))
    if is_swagger := "swagger" in document:
        document = swagger.with_new_keywords(document) | {"openapi": "3.0.3"}
    operations = [*_operations(document)][::every]
    if is_swagger:
        operations = [swagger.upgraded(each, document) for each in operations]
    async with _mock() as mock:
        name = re.sub("[^a-z0-9]+", "-", file.stem.lower())
        text = content.decode(errors="replace")
        listing = await Listing.imported(http, name, kind="openapi", document=text, url=mock.url)
        trip = _Trip(document, listing, mock)
        return [await trip.verdict(each, f"{seed} {each['name']}", rounds) for each in operations]


def _operations(document: Json) -> Iterator[Json]:
    """Each with its name, method and path, and with the `$ref`s of its own parts followed."""
    resolved = Values(document, "").resolved
    items = {path: resolved(item) for path, item in document["paths"].items() if path[0] == "/"}
    found = [(path, key, item) for path, item in items.items() for key in item if key in _METHODS]
    uses = Counter(item[method].get("operationId") for _, method, item in found)
    for path, method, item in found:
        operation, id = item[method], item[method].get("operationId", "")
        parameters = map(resolved, [*item.get("parameters", ()), *operation.get("parameters", ())])
        implied = [{"name": n, "in": "path", "schema": {}} for n in re.findall("{(.+?)}", path)]
        yield operation | {
            "name": id if uses[id] == 1 else f"{id} {method.upper()} {path}".strip(),
            "method": method,
            "path": path,
            "parameters": [*{(p["in"], p["name"]): p for p in [*implied, *parameters]}.values()],
            "requestBody": resolved(operation.get("requestBody")),
            "responses": {k: resolved(v) for k, v in operation.get("responses", {}).items()},
        }


class _Trip(NamedTuple):
    document: Json
    listing: Listing
    mock: Mock

    async def verdict(self, operation: Json, seed: str, rounds: int) -> Verdict:
        """If no value fits a `oneOf` whose branches overlap, it is read as its author meant it."""
        verdict = await self._verdict(operation, seed, rounds)
        if verdict.was_tried:
            return verdict
        loose = self._replace(document=_with_any_of(self.document))
        return await loose._verdict(_with_any_of(operation), seed, rounds)

    async def _verdict(self, operation: Json, seed: str, rounds: int) -> Verdict:
        tried = 0
        for number in range(rounds):
            try:
                await self._round(operation, seed, number)
            except NoValueError:
                continue
            except MismatchError as fault:
                return Verdict(operation["name"], str(fault))
            tried += 1
        reason = None if tried else "no valid value was found"
        return Verdict(operation["name"], reason, was_tried=bool(tried))

    async def _round(self, operation: Json, seed: str, number: int) -> None:
        document, mock, fullness = self.document, self.mock, _FULLNESS[number % len(_FULLNESS)]
        order = Order(operation, Values(document, f"{seed} {number}"), fullness, self.listing.key)
        answers = Values(document, f"{seed} {number}", hidden="writeOnly")
        mock.answer, mock.seen = _answer(operation, answers, number, fullness), []
        output = await self.listing.order(operation["name"], order.given)
        require_same("requests", 1, len(mock.seen))
        order.require_arrived(*mock.seen[0], document)
        _require_delivered(mock.answer, output)


def _with_any_of(node: Any) -> Any:
    if isinstance(node, list):
        return [_with_any_of(each) for each in node]
    if not isinstance(node, dict):
        return node
    kept = ((key, held) for key, held in node.items() if key != "discriminator")
    return {"anyOf" if key == "oneOf" else key: _with_any_of(held) for key, held in kept}


def _answer(operation: Json, values: Values, number: int, fullness: float) -> Answer:
    """The rounds take the described answers in turn. Each object gains an undeclared property."""
    responses = operation["responses"]
    codes = [each for each in responses if each.startswith("2")]
    offers = [
        (int(code) if code.isdigit() else 200, *offer)
        for code in codes or (["default"] if [*responses] == ["default"] else ["200"])
        for offer in _offers(responses.get(code, {}).get("content"))
    ]
    status, media_type, schema = offers[number % len(offers)]
    if status in (204, 205) or operation["method"] == "head":
        return Answer(status)
    if not media_type:
        is_undescribed = not any(offer[1] for offer in offers)
        return Answer(status, *_UNDESCRIBED[number % 3]) if is_undescribed else Answer(status)
    if values.resolved(schema).get("format") == "binary" or not re.search(
        r"json|\*/\*|^text/|xml|yaml", media_type
    ):
        is_named = "*" not in media_type and not _is_json(media_type)
        return Answer(status, media_type if is_named else "image/png", _PNG)
    if not _is_json(media_type):
        return Answer(status, media_type.replace("*", "plain"), "a,é\n1,2")
    return Answer(status, "application/json", _success(schema, values, fullness))


def _offers(content: Json | None) -> list[tuple[str | None, Any]]:
    """A server honours `Accept`, so JSON is not said again as XML or under another name."""
    offers = [(k.partition(";")[0], v.get("schema", {})) for k, v in (content or {}).items()]
    if not (in_json := [each for each in offers if _is_json(each[0])]):
        return [*offers] or [(None, {})]
    best = min(in_json, key=lambda each: each[0] != "application/json")
    others = (each for each in offers if each not in in_json and each[1] != best[1])
    return [best, *(each for each in others if not re.search("xml|html|yaml", each[0]))]


def _success(schema: Any, values: Values, fullness: float) -> Any:
    """An answer that reports an error is rightly not delivered, so this one reports none."""
    value = values.of(schema, "json", fullness)
    if isinstance(value, dict):
        calm = {k: held for k, held in value.items() if not _REPORTS_AN_ERROR.fullmatch(k)}
        calm |= {key: True for key in ("ok", "success") if calm.get(key) is False}
        value = calm if values.fits(calm, schema) else value
        extended = value | {"undeclared": [0]}
        value = extended if values.fits(extended, schema) else value
    return str(value) if isinstance(value, Upload) else value


def _require_delivered(answer: Answer, output: dict[Any, Any]) -> None:
    """A null output counts as absent."""
    require_same("status", answer.status, output.pop(("status",), answer.status))
    properties = {path[1]: value for path, value in output.items() if path[1:]}
    whole = [value for path, value in output.items() if not path[1:]]
    if answer.media_type is None or answer.value is None:
        require_same("answer", [], [*properties, *filter(None, whole)])
    elif isinstance(answer.value, dict) and ("body",) not in output:
        expected = {name: value for name, value in answer.value.items() if value is not None}
        rest = {name: v for name, v in output.get(("rest",), {}).items() if v is not None}
        require_same("answer", expected, properties | rest)
    else:
        is_file = isinstance(answer.value, str) and isinstance(next(iter(whole), None), bytes)
        require_same("answer", [answer.value.encode() if is_file else answer.value], whole)


def _is_json(media_type: str) -> bool:
    return media_type == "*/*" or fnmatchcase(media_type, "*[/+]json")

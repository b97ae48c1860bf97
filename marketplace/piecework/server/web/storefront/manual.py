"""The OpenAPI document, arranged for reading."""

import json
import re
from functools import lru_cache
from typing import Any

from msgspec import Struct

from piecework.server.web.storefront.shapes import Part, Shape, Word, shape_of

_Json = dict[str, Any]

_METHODS = ("post", "get", "put", "patch", "delete")
_NOT_JSON = {
    "*/*": "raw content",
    "application/json": "JSON",
    "text/event-stream": "a stream of server-sent events",
}


class Body(Struct, frozen=True):
    kind: list[Word]
    description: str
    parts: list[Part]


class Operation(Struct, frozen=True, kw_only=True):
    id: str
    method: str
    path: str
    description: str
    needs_key: bool
    #: By where they go: "query" or "header".
    parameters: dict[str, list[Part]]
    request: Body | None
    statuses: list[str]
    answer: Body | None


class Subject(Struct, frozen=True):
    title: str
    operations: list[Operation]


class Manual:
    def __init__(self, document: _Json) -> None:
        self.version: str = document["info"]["version"]
        self._schemas: _Json = document["components"]["schemas"]
        self.subjects = {_slug(tag["name"]): Subject(tag["name"], []) for tag in document["tags"]}
        for path, methods in document["paths"].items():
            for method in filter(methods.__contains__, _METHODS):
                subject = self.subjects[_slug(methods[method]["tags"][0])]
                subject.operations.append(self._operation(method, path, methods[method]))
        for subject in self.subjects.values():
            subject.operations.sort(key=lambda each: each.path.count("/"))

    def shape(self, name: str) -> Body | None:
        if not (schema := self._schemas.get(name)):
            return None
        parts = sorted(shape_of(schema).parts, key=lambda part: not part.is_required)
        return Body([Word(name, name)], schema.get("description", ""), parts)

    def _operation(self, method: str, path: str, given: _Json) -> Operation:
        statuses = [status for status in given["responses"] if status != "default"]
        return Operation(
            id=given["operationId"],
            method=method.upper(),
            path=path,
            description=given["description"] or "",
            needs_key="security" not in given,
            parameters={place: _parameters(given, place) for place in ("query", "header")},
            request=self._body(given.get("requestBody", {})),
            statuses=statuses,
            answer=self._body(given["responses"][statuses[0]]),
        )

    def _body(self, given: _Json) -> Body | None:
        for media_type, content in given.get("content", {}).items():
            if "schema" not in content:
                return Body([Word(_NOT_JSON.get(media_type, media_type))], "", [])
            return self._named(shape_of(content["schema"]))
        return None

    def _named(self, shape: Shape) -> Body:
        """Pages are all alike, so a page shows the keys of its items."""
        name = shape.kind[0].shape or ""
        if name.endswith("Page") and (item := self.shape(name.removesuffix("Page"))):
            return Body([Word("a page of"), *item.kind], item.description, item.parts)
        return self.shape(name) or Body(shape.kind, "", shape.parts)


@lru_cache(maxsize=1)
def manual_of(document: bytes) -> Manual:
    return Manual(json.loads(document))


def _parameters(operation: _Json, place: str) -> list[Part]:
    return [
        Part(each["name"], each["required"], each["description"], shape_of(each["schema"]))
        for each in operation["parameters"]
        if each["in"] == place
    ]


def _slug(title: str) -> str:
    return re.sub("[^a-z0-9]+", "-", title.lower())

"""The API reference pages, built from the document that `/openapi.json` serves."""

import json
import re
from functools import lru_cache
from typing import Any

from msgspec import Struct

from piecework.server.http.openapi import document_of
from piecework.server.web.request import WebRequest
from piecework.server.web.responses import View, render_page
from piecework.server.web.routing import page
from piecework.server.web.storefront.schema_summaries import (
    SchemaProperty,
    SchemaSummary,
    TypeWord,
    summarize_schema,
)
from piecework_schemas.errors import NotFound, did_you_mean, quoted

_Json = dict[str, Any]

_METHODS = ("post", "get", "put", "patch", "delete")
_NOT_JSON = {
    "*/*": "raw content",
    "application/json": "JSON",
    "text/event-stream": "a stream of server-sent events",
}


class Body(Struct, frozen=True):
    kind: list[TypeWord]
    description: str
    parts: list[SchemaProperty]


class Operation(Struct, frozen=True, kw_only=True):
    id: str
    method: str
    path: str
    description: str
    needs_key: bool
    #: By where they go: "query" or "header".
    parameters: dict[str, list[SchemaProperty]]
    request: Body | None
    statuses: list[str]
    answer: Body | None


class TagSection(Struct, frozen=True):
    title: str
    operations: list[Operation]


class ApiReference:
    def __init__(self, document: _Json) -> None:
        self.version: str = document["info"]["version"]
        self._schemas: _Json = document["components"]["schemas"]
        self.subjects = {
            _slug(tag["name"]): TagSection(tag["name"], []) for tag in document["tags"]
        }
        for path, methods in document["paths"].items():
            for method in filter(methods.__contains__, _METHODS):
                subject = self.subjects[_slug(methods[method]["tags"][0])]
                subject.operations.append(self._operation(method, path, methods[method]))
        for subject in self.subjects.values():
            subject.operations.sort(key=lambda each: each.path.count("/"))

    def shape(self, name: str) -> Body | None:
        if not (schema := self._schemas.get(name)):
            return None
        parts = sorted(summarize_schema(schema).parts, key=lambda part: not part.is_required)
        return Body([TypeWord(name, name)], schema.get("description", ""), parts)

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
                return Body([TypeWord(_NOT_JSON.get(media_type, media_type))], "", [])
            return self._named(summarize_schema(content["schema"]))
        return None

    def _named(self, shape: SchemaSummary) -> Body:
        """All paginated lists are alike, so the keys of their items are shown instead."""
        name = shape.kind[0].shape or ""
        if name.endswith("Page") and (item := self.shape(name.removesuffix("Page"))):
            return Body([TypeWord("a page of"), *item.kind], item.description, item.parts)
        return self.shape(name) or Body(shape.kind, "", shape.parts)


@lru_cache(maxsize=1)
def reference_of(document: bytes) -> ApiReference:
    return ApiReference(json.loads(document))


def _parameters(operation: _Json, place: str) -> list[SchemaProperty]:
    return [
        SchemaProperty(
            each["name"], each["required"], each["description"], summarize_schema(each["schema"])
        )
        for each in operation["parameters"]
        if each["in"] == place
    ]


def _slug(title: str) -> str:
    return re.sub("[^a-z0-9]+", "-", title.lower())


@page("/reference", "anyone")
async def overview_page(request: WebRequest) -> View:
    return await render_page(
        request, "storefront/reference.html", reference=await _reference(request)
    )


@page("/reference/{slug:str}", "anyone")
async def subject_page(request: WebRequest, slug: str) -> View:
    reference = await _reference(request)
    if not (subject := reference.subjects.get(slug)):
        hint = did_you_mean(slug, reference.subjects)
        raise NotFound(f"The reference has no part called {quoted(slug)}.{hint}")
    return await render_page(
        request, "storefront/reference_tag.html", reference=reference, subject=subject
    )


@page("/reference/shapes/{name:str}", "anyone")
async def shape_page(request: WebRequest, name: str) -> View:
    reference = await _reference(request)
    if not (body := reference.shape(name)):
        raise NotFound(f"The API has no shape called {quoted(name)}.")
    return await render_page(
        request, "storefront/reference_schema.html", reference=reference, body=body
    )


async def _reference(request: WebRequest) -> ApiReference:
    return reference_of(await document_of(request.app))


ROUTES = (
    overview_page,
    subject_page,
    shape_page,
)

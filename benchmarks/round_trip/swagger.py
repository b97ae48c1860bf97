"""Rewrites Swagger 2.0 as OpenAPI 3.0, since openapi-core reads only the latter."""

from typing import Any

from benchmarks.round_trip.values import Json

_STYLES = {"ssv": "spaceDelimited", "pipes": "pipeDelimited"}
_NO_RULES = ("name", "in", "required", "collectionFormat", "allowEmptyValue")


def with_new_keywords(node: Any) -> Any:
    if isinstance(node, list):
        return [with_new_keywords(each) for each in node]
    if not isinstance(node, dict):
        return node
    new = {"nullable" if k == "x-nullable" else k: with_new_keywords(v) for k, v in node.items()}
    return new | {"type": "string", "format": "binary"} if new.get("type") == "file" else new


def upgraded(operation: Json, document: Json) -> Json:
    """The operation's parameters and responses must have had their `$ref`s followed."""
    consumes, produces = (
        operation.get(key) or document.get(key) or ["application/json"]
        for key in ("consumes", "produces")
    )
    written = operation["parameters"]
    parameters = [_parameter(each) for each in written if each["in"] not in ("body", "formData")]
    responses = {
        status: {"content": _content(each["schema"], produces)} if "schema" in each else {}
        for status, each in operation["responses"].items()
    }
    body = _form([each for each in written if each["in"] == "formData"], consumes)
    for each in (each for each in written if each["in"] == "body"):
        body = {"content": _content(each["schema"], consumes)}
    return operation | {"parameters": parameters, "responses": responses, "requestBody": body}


def _content(schema: Json, media_types: list[str]) -> Json:
    return {media_type: {"schema": schema} for media_type in media_types}


def _parameter(old: Json) -> Json:
    schema = {key: rule for key, rule in old.items() if key not in _NO_RULES}
    written = old.get("collectionFormat", "csv")
    style = {"style": _STYLES[written]} if written in _STYLES else {}
    kept = {key: old[key] for key in ("name", "in", "required") if key in old}
    return kept | style | {"schema": schema, "explode": written == "multi"}


def _form(fields: list[Json], consumes: list[str]) -> Json:
    new = {each["name"]: _parameter(each) for each in fields}
    schema = {
        "type": "object",
        "properties": {name: each["schema"] for name, each in new.items()},
        "required": [name for name, each in new.items() if each.get("required")],
    }
    has_file = any(each.get("format") == "binary" for each in fields)
    is_multipart = has_file or consumes == ["multipart/form-data"]
    media_type = "multipart/form-data" if is_multipart else "application/x-www-form-urlencoded"
    return {"content": {media_type: {"schema": schema, "encoding": new}}} if fields else {}

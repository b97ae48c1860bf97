"""Converts Swagger 2.0 servers, parameters and bodies to their OpenAPI 3 forms."""

from typing import Any

from piecework_adapters.connectors.documents import ALTERNATIVES, as_list, as_str
from piecework_adapters.connectors.http_responses import medium_of

_FORM = "application/x-www-form-urlencoded"
_STYLES = {"ssv": "spaceDelimited", "pipes": "pipeDelimited", "tsv": "tabDelimited"}


def servers(document: dict[str, Any]) -> list[dict[str, str]]:
    host = as_str(document.get("host"))
    base_path = "/" + as_str(document.get("basePath")).lstrip("/")
    if not host:
        return [{"url": base_path}]
    schemes = as_list(document.get("schemes"))
    scheme = "https:" if "https" in schemes else "http:" if "http" in schemes else ""
    return [{"url": f"{scheme}//{host.rpartition('://')[2].rstrip('/')}{base_path}"}]


def parameter(old: dict[str, Any]) -> dict[str, Any]:
    """In Swagger 2.0, the schema's keywords are in the parameter itself."""
    if "schema" in old or "content" in old:
        return old
    schema = {key: value for key, value in old.items() if key != "required"}
    return old | {"schema": schema} | (_style(old) if old.get("type") == "array" else {})


def request_body(parameters: list[dict[str, Any]], consumes: Any) -> dict[str, Any]:
    media_types = [as_str(each) for each in as_list(consumes)[:ALTERNATIVES]]
    for each in parameters:
        if each["in"] == "body":
            return each | {"content": content(each.get("schema", {}), media_types)}
    fields = {each["name"]: each for each in parameters if each["in"] == "formData"}
    return {"content": _form(fields, media_types)} if fields else {}


def content(schema: Any, media_types: Any) -> dict[str, Any]:
    names = [as_str(each) for each in as_list(media_types)[:ALTERNATIVES]] or ["application/json"]
    return {name: {"schema": schema} for name in names}


def _form(fields: dict[str, dict[str, Any]], media_types: list[str]) -> dict[str, Any]:
    has_file = any(each.get("type") == "file" for each in fields.values())
    is_multipart = has_file or {medium_of(each) for each in media_types} == {"multipart"}
    schema = {
        "properties": {name: each.get("schema", {}) for name, each in fields.items()},
        "required": [name for name, each in fields.items() if each.get("required") is True],
    }
    encoding = {name: each for name, each in fields.items() if each.get("type") == "array"}
    media_type = "multipart/form-data" if is_multipart else _FORM
    return {media_type: {"schema": schema, "encoding": encoding}}


def _style(old: dict[str, Any]) -> dict[str, Any]:
    word = as_str(old.get("collectionFormat"))
    return {"style": _STYLES.get(word), "explode": word == "multi"}

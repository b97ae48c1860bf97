"""What is ordered from one OpenAPI operation, and the check of the request that arrives.

openapi-core decodes the parameters and validates them and any JSON body. Werkzeug decodes forms.
"""

import json
import re
import warnings
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Any
from urllib.parse import unquote

from jsonschema_path import SchemaPath
from openapi_core.testing import MockRequest
from openapi_core.unmarshalling.request import unmarshallers
from openapi_core.validation.request import validators
from werkzeug import Request
from werkzeug.datastructures import MultiDict

from benchmarks.round_trip.orders import MismatchError, require_same
from benchmarks.round_trip.values import Alphabet, Json, NoValueError, Upload, Values
from piecework_schemas.manifests import Path

_FORMS = ("multipart/form-data", "application/x-www-form-urlencoded")
#: The specification says to ignore the first three, and the marketplace sets the last itself.
_NO_PARAMETERS = ("accept", "content-type", "authorization", "idempotency-key")
_DELIMITERS = {"spaceDelimited": " ", "pipeDelimited": "|"}


class Order:
    """One valid request, by mapping path."""

    def __init__(self, operation: Json, values: Values, fullness: float, key: str | None) -> None:
        """`key` names the parameter that carries the seller's credential."""
        self._operation, self._values, self._fullness = operation, values, fullness
        self._parameters = [
            each
            for each in operation["parameters"]
            if each["name"] != key
            if not (each["in"] == "header" and each["name"].lower() in _NO_PARAMETERS)
        ]
        self._content: Json = operation["requestBody"].get("content", {})
        self.given: dict[Path, Any] = {}
        for each in self._parameters:
            self._add_parameter(each)
        if self._content:
            self._add_body()

    def _add_parameter(self, parameter: Json) -> None:
        place, is_required = parameter["in"], parameter.get("required") or parameter["in"] == "path"
        if not (is_required or self._values.random.random() < self._fullness):
            return
        schema = next(iter(parameter.get("content", {}).values()), parameter).get("schema", {})
        alphabet: Alphabet = "word" if place in ("header", "cookie") else "text"
        value = None
        with suppress(NoValueError):
            value = self._values.of(schema, alphabet, fullness=1)
        if value is not None and ("content" in parameter or _is_flat(value)):
            self.given[place, parameter["name"]] = value
        elif is_required:
            raise NoValueError

    def _add_body(self) -> None:
        media_type = min(self._content, key=self._rank)
        entry, is_json = self._content[media_type], _is_json(media_type)
        value = self._values.of(
            entry.get("schema", {}), "json" if is_json else "text", self._fullness
        )
        if media_type in _FORMS and isinstance(value, dict):
            value = {name: held for name, held in value.items() if held not in (None, [], {})}
        elif not (is_json or re.search("^text/|xml|ndjson|jsonl|yaml", media_type)):
            value = Upload(value)
        if media_type != _FORMS[0] and not isinstance(value, Upload):
            # Only a multipart form has files among its fields.
            value = json.loads(json.dumps(value))
        self.given["body",] = value

    def _rank(self, media_type: str) -> tuple[bool, ...]:
        schema = self._values.resolved(self._content[media_type].get("schema"))
        fields = [self._values.resolved(each) for each in schema.get("properties", {}).values()]
        has_files = media_type == _FORMS[0] and re.search("binary|contentMedia", str(fields))
        preferred = (has_files, media_type == "application/json", _is_json(media_type))
        return *(not each for each in preferred), media_type != _FORMS[1], media_type != _FORMS[0]

    def require_arrived(self, request: Request, path: str, document: Json) -> None:
        """`path` is the request's path as it was sent, with its escapes."""
        require_same("method", self._operation["method"], request.method.lower())
        with warnings.catch_warnings(action="ignore"):
            self._require_parameters(request, path, document)
            if ("body",) in self.given:
                self._require_body(request, document)
            elif request.get_data() or request.content_type:
                raise MismatchError(f"a body of {request.content_type} came, and none was ordered")

    def _require_parameters(self, request: Request, path: str, document: Json) -> None:
        located = {"path": self._in_path(path), "query": request.args, "cookie": request.cookies}
        for parameter in self._parameters:
            place, name = parameter["in"], parameter["name"]
            pairs = located.get(place, request.headers)
            if (value := self.given.get((place, name))) is not None:
                found = _decoded(self._narrowed(parameter, value), value, pairs, document)
                require_same(f"{place}.{name}", _as_texts(value), _as_texts(found))
            elif name in pairs and name.lower() != "user-agent" and not self._is_a_key(name):
                raise MismatchError(f"{place}.{name} came, and was not ordered")

    def _is_a_key(self, name: str) -> bool:
        return any(isinstance(value, dict) and name in value for value in self.given.values())

    def _narrowed(self, parameter: Json, value: Any) -> Json:
        """openapi-core decodes by one `type`, so it is told which the value has."""
        schema = self._values.resolved(parameter.get("schema"))
        is_simple = schema.get("type") in ("string", "integer", "number", "boolean")
        if "content" in parameter:
            return parameter
        if is_simple:
            # With a format, it would give dates and the like in place of their texts.
            return parameter | {"schema": {k: rule for k, rule in schema.items() if k != "format"}}
        kinds: dict[type, str] = {list: "array", dict: "object"}
        kind = kinds.get(type(value), "string")
        return parameter | {"schema": {"type": kind, "items": {}}}

    def _in_path(self, path: str) -> dict[str, str]:
        template = self._operation["path"].partition("#")[0].partition("?")[0]
        pieces = re.split(r"\{([^{}]+)\}", template)
        pattern = "([^/]*)".join(map(re.escape, pieces[::2]))
        if not (found := re.fullmatch(pattern, path)):
            raise MismatchError(f"path: expected {template}, found {path}")
        return dict(zip(pieces[1::2], map(unquote, found.groups()), strict=True))

    def _require_body(self, request: Request, document: Json) -> None:
        value, media_type = self.given["body",], request.mimetype
        offered = (each for each in self._content if fnmatchcase(media_type, _essence(each)))
        if not (written := next(offered, None)):
            is_empty = not request.get_data() and value == {}
            if is_empty and not self._operation["requestBody"].get("required"):
                return
            raise MismatchError(f"the body is {media_type!r}, and not {[*self._content]}")
        if media_type in _FORMS:
            _require_form(value, request, self._content[written].get("encoding", {}))
        elif _is_json(media_type) and not isinstance(value, Upload):
            require_same("body", value, json.loads(request.get_data()))
            _require_valid(request.get_data(), self._content[written], document)
        else:
            require_same("body", _as_texts(value), request.get_data(as_text=True))


def _spec(document: Json, **operation: Any) -> tuple[SchemaPath, str]:
    rest = {key: held for key, held in document.items() if key not in ("servers", "security")}
    spec = SchemaPath.from_dict(rest | {"paths": {"/": {"post": operation}}})
    return spec, "V30" if document["openapi"].startswith("3.0") else "V31"


def _decoded(parameter: Json, value: Any, pairs: Any, document: Json) -> Any:
    place, name = parameter["in"], parameter["name"]
    request = MockRequest("http://localhost", "post", "/")
    setattr(request.parameters, place, _as_the_library_expects(parameter, value, pairs))
    spec, version = _spec(document, parameters=[parameter])
    kind = getattr(unmarshallers, f"{version}RequestParametersUnmarshaller")
    result = kind(spec).unmarshal(request)
    for error in result.errors:
        raise MismatchError(f"{place}.{name}: {error.__cause__ or error}")
    return getattr(result.parameters, place).get(name)


def _as_the_library_expects(parameter: Json, value: Any, pairs: Any) -> Any:
    """It wants a template's marks in the names, `%20` undecoded, and an exploded object joined."""
    name, style = parameter["name"], parameter.get("style", "form")
    if parameter["in"] == "path":
        return {f"{a}{name}{b}": pairs.get(name) for a in ("", ".", ";") for b in ("", "*")}
    if parameter["in"] == "header" or "content" in parameter:
        return pairs
    if style == "spaceDelimited" and name in pairs:
        return {name: pairs[name].replace(" ", "%20")}
    if style == "form" and parameter.get("explode", True) and isinstance(value, dict):
        return {name: "&".join(f"{key}={pairs[key]}" for key in value if key in pairs)}
    return pairs


def _require_valid(body: bytes, entry: Json, document: Json) -> None:
    spec, version = _spec(document, requestBody={"content": {"application/json": entry}})
    validator = getattr(validators, f"{version}RequestBodyValidator")(spec, format_validators={})
    for error in validator.iter_errors(MockRequest("http://localhost", "post", "/", data=body)):
        raise MismatchError(f"body: {error.__cause__ or error}")


def _require_form(value: Json, request: Request, encoding: Json) -> None:
    fields = MultiDict(request.form)
    for name, file in request.files.items(multi=True):
        fields.add(name, file.read().decode())
    request.close()
    for name, held in value.items():
        style = encoding.get(name, {})
        expected = _in_pairs(name, held, style)
        for key in dict(expected):
            items = [item for other, item in expected if other == key]
            found = [_like(items[0], each) for each in fields.poplist(key)]
            is_whole = "json" in style.get("contentType", "") and len(found) == 1
            if is_whole and not isinstance(items[0], Upload):
                items, found = [held], [json.loads(request.form[key])]
            require_same(f"body.{key}", _as_texts(items), _as_texts(found))
    require_same("body", [], [*fields])


def _in_pairs(name: str, value: Any, encoding: Json) -> list[tuple[str, Any]]:
    """A form's field as the specification's table of styles has it."""
    style, is_styled = encoding.get("style", "form"), bool(encoding.keys() & {"style", "explode"})
    if style == "deepObject" and isinstance(value, dict | list):
        entries = value.items() if isinstance(value, dict) else enumerate(value)
        return [pair for k, held in entries for pair in _in_pairs(f"{name}[{k}]", held, encoding)]
    if not isinstance(value, list | dict) or (isinstance(value, dict) and not is_styled):
        return [(name, value)]
    if encoding.get("explode", style == "form") or any(isinstance(v, Upload) for v in value):
        return [*value.items()] if isinstance(value, dict) else [(name, item) for item in value]
    words = [w for pair in value.items() for w in pair] if isinstance(value, dict) else value
    return [(name, _DELIMITERS.get(style, ",").join(map(str, _as_texts(words))))]


def _like(expected: Any, text: str) -> Any:
    try:
        return json.loads(text) if isinstance(expected, dict | list) else text
    except ValueError:
        return text


def _as_texts(value: Any) -> Any:
    """A parameter or a form has only texts, so 1, 1.0 and "1" are the same there."""
    if isinstance(value, dict):
        return {key: _as_texts(held) for key, held in value.items()}
    if isinstance(value, list):
        return [_as_texts(item) for item in value]
    return str(value) if isinstance(value, str) else json.dumps(value).removesuffix(".0")


def _is_flat(value: Any) -> bool:
    """The specification does not say how a style writes one structure within another."""
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else [0]
    return bool(items) and not any(item is None or isinstance(item, dict | list) for item in items)


def _essence(media_type: str) -> str:
    return media_type.partition(";")[0].strip().lower()


def _is_json(media_type: str) -> bool:
    return _essence(media_type).endswith(("/json", "+json", "*/*"))

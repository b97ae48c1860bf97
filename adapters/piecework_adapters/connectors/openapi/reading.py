"""Reads an OpenAPI document as an agent: its operations, and the server to call."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple, cast, get_args

from yarl import URL

from piecework_adapters.connectors.agents import Effects, ForeignAgent, Operation, Source
from piecework_adapters.connectors.documents import ALTERNATIVES, as_dict, as_list, as_str, is_local
from piecework_adapters.connectors.json_schema.conversion import Schemas
from piecework_adapters.connectors.json_schema.references import (
    ReferenceBomb,
    References,
    UnresolvedReference,
)
from piecework_adapters.connectors.openapi import swagger
from piecework_adapters.connectors.openapi.inputs import Inputs
from piecework_adapters.connectors.openapi.outputs import outputs_of
from piecework_adapters.connectors.openapi.security import Security, looks_like_a_key
from piecework_adapters.net.outbound import http_url
from piecework_schemas import limits
from piecework_schemas.errors import InvalidRequest, quoted
from piecework_schemas.imports import Skipped
from piecework_schemas.runtimes import SAFE_METHODS, Auth, HttpRoute, Method, OpenApiRuntime

_VARIABLE = re.compile(r"\{([^{}]*)\}")
_BARE_HOST = re.compile(r"[\w-]+(\.[\w-]+)+(:\d+)?(/|$)")
_TIMEOUT_SECONDS = 30
#: The more operations there are, the less deeply each field is described.
_PARTS_AMONG_OPERATIONS = 20_000
_LEAST_PARTS_PER_FIELD = 20
_METHODS = frozenset({*get_args(Method), "TRACE", "QUERY"})
_NAMES_SHOWN = 3


def read(document: Any, source: Source) -> ForeignAgent:
    if not as_dict(document).keys() & {"openapi", "swagger", "paths"}:
        raise InvalidRequest(
            'This is not an OpenAPI document: it has no "openapi", "swagger" or "paths". '
            "Give the JSON or YAML file, not a page that shows it."
        )
    return _Document(document, source).agent()


class _PathOperation(NamedTuple):
    method: str
    path: str
    #: The path item, which holds what the operations of one path share.
    item: dict[str, Any]
    operation: Any

    @property
    def id(self) -> str:
        return as_str(as_dict(self.operation).get("operationId"))

    @property
    def function_name(self) -> str | None:
        """FastAPI makes an id of the function's name, the path and the method."""
        added = re.sub(r"\W", "_", f"{self.path}_{self.method.lower()}")
        return self.id.removesuffix(added) if self.id.endswith(added) else None


class _Document:
    def __init__(self, document: dict[str, Any], source: Source) -> None:
        self._document = document
        self._source = source
        self._references = References(document)
        self._skipped: list[Skipped] = []
        self._fields_read = 0
        self._entries = self._all_entries()
        operations = [as_dict(entry.operation) for entry in self._entries]
        self._security = Security(document, operations, self._references)
        share = _PARTS_AMONG_OPERATIONS // max(len(operations), 1)
        parts = min(limits.PARTS_PER_IMPORTED_FIELD, max(_LEAST_PARTS_PER_FIELD, share))
        self._requests = Schemas(document, hidden="readOnly", parts_per_field=parts)
        self._answers = self._requests.hiding("writeOnly")
        servers = as_list(document.get("servers")) or swagger.servers(document)
        self._own_url = _address_of(servers, source.source_url)

    def agent(self) -> ForeignAgent:
        info, operations = as_dict(self._document.get("info")), list(self._operations())
        urls = (self._source.url, self._own_url, *(each.route.url for each in operations))
        url, auth = next(filter(None, urls), None), self._security.auth or Auth("bearer")
        return ForeignAgent(
            name=as_str(info.get("title")),
            version=as_str(info.get("version")),
            description=as_str(info.get("description")) or as_str(info.get("summary")),
            operations=operations,
            skipped=self._skipped,
            warnings=[*self._security.advice, *self._warnings(url, operations)],
            runtime=lambda routes: OpenApiRuntime(url=url, auth=auth, routes=dict(routes)),
        )

    def _all_entries(self) -> list[_PathOperation]:
        entries: list[_PathOperation] = []
        for path, written in as_dict(self._document.get("paths")).items():
            try:
                item = {} if path.startswith("x-") else as_dict(self._references.resolved(written))
            except ReferenceBomb:
                raise
            except InvalidRequest as fault:
                self._skipped.append(Skipped(path, fault.detail))
                continue
            methods = [key for key in item if key.upper() in _METHODS]
            entries += (_PathOperation(key.upper(), path, item, item[key]) for key in methods)
        if len(entries) > limits.OPERATIONS_PER_DOCUMENT:
            raise _too_large(f"{limits.OPERATIONS_PER_DOCUMENT:,} operations")
        return entries

    def _operations(self) -> Iterator[Operation]:
        uses = Counter(entry.id for entry in self._entries)
        for entry in self._entries:
            place = f"{entry.method} {entry.path}"
            name = entry.id if entry.id and uses[entry.id] == 1 else f"{entry.id} {place}".strip()
            try:
                yield self._operation(name, entry)
            except ReferenceBomb:
                raise
            except InvalidRequest as fault:
                self._skipped.append(Skipped(name, fault.detail))
            if self._fields_read > limits.FIELDS_PER_DOCUMENT:
                raise _too_large(f"{limits.FIELDS_PER_DOCUMENT:,} fields")

    def _operation(self, name: str, entry: _PathOperation) -> Operation:
        operation, path = self._checked(entry), _path(entry.path)
        inputs = self._inputs(path, entry.item, operation)
        fields, outputs = inputs.fields, outputs_of(self._successes(operation), self._answers)
        self._fields_read += len(fields) + len(outputs.fields)
        route = HttpRoute(
            method=cast(Method, entry.method),
            path=path,
            url=self._url_of(operation.get("servers") or entry.item.get("servers")),
            styles=inputs.styles,
            content_type=inputs.content_type,
            requires_body=inputs.requires_body and entry.method not in SAFE_METHODS,
            body_properties=inputs.body_properties,
            accept=outputs.accept,
            answer_properties=outputs.properties,
        )
        return Operation(
            name=name,
            short_name=entry.function_name,
            description=_description(operation) or _description(entry.item),
            inputs=fields,
            outputs=outputs.fields,
            route=route,
            effects=_effects(entry.method),
            timeout_seconds=_TIMEOUT_SECONDS,
        )

    def _checked(self, entry: _PathOperation) -> dict[str, Any]:
        if entry.method not in get_args(Method):
            raise InvalidRequest(f"The method {entry.method} is not supported.")
        if not isinstance(operation := self._references.resolved(entry.operation), dict):
            raise InvalidRequest("The operation is not an object.")
        return operation

    def _inputs(self, path: str, item: dict[str, Any], operation: dict[str, Any]) -> Inputs:
        parameters = [*(self._parameters(item) | self._parameters(operation)).values()]
        body = self._references.resolved(operation.get("requestBody"))
        if body is None:
            consumes = operation.get("consumes", self._document.get("consumes"))
            body = swagger.request_body(parameters, consumes)
        if not isinstance(body, dict):
            raise InvalidRequest("Its requestBody is not an object.")
        inputs = Inputs(self._requests, self._security.auth)
        inputs.add_parameters(path, parameters)
        inputs.add_body(body)
        return inputs

    def _parameters(self, owner: dict[str, Any]) -> dict[tuple[str, str], dict[str, Any]]:
        written = owner.get("parameters") or []
        if not isinstance(written, list) or len(written) > limits.PARAMETERS_PER_OPERATION:
            raise InvalidRequest(
                f"Its parameters are not a list of {limits.PARAMETERS_PER_OPERATION:,} at most."
            )
        self._fields_read += len(written)
        parameters = [_parameter(self._references.resolved(each)) for each in written]
        return {(each["in"], each["name"]): each for each in parameters}

    def _successes(self, operation: dict[str, Any]) -> dict[str, dict[str, Any]]:
        answers = as_dict(operation.get("responses"))
        statuses = sorted(status for status in answers if status.startswith("2"))[:ALTERNATIVES]
        if [*answers] == ["default"]:
            statuses = ["default"]
        return {status: self._answer(answers[status], operation) for status in statuses}

    def _answer(self, written: Any, operation: dict[str, Any]) -> dict[str, Any]:
        try:
            answer = as_dict(self._references.resolved(written))
        except UnresolvedReference as fault:
            self._answers.unresolved.add(fault.reference)
            return {}
        if "schema" not in answer:
            return answer
        produces = operation.get("produces", self._document.get("produces"))
        return answer | {"content": swagger.content(answer["schema"], produces)}

    def _url_of(self, servers: Any) -> str | None:
        if self._source.url or not servers:
            return None
        url = _address_of(servers, self._source.source_url)
        return None if url == self._own_url else url

    def _warnings(self, url: str | None, operations: list[Operation]) -> Iterator[str]:
        if url is None:
            yield "The document names no server that can be called. Give --url, or set runtime.url."
        if others := sorted({each.route.url for each in operations} - {None, url}):
            yield (
                f"Some operations have servers of their own: {_some(others)}. "
                "The credential is sent only to the origin of runtime.url."
            )
        if unresolved := sorted(self._requests.unresolved):
            yield f"Any value fits where a $ref leads nowhere in the document: {_some(unresolved)}."
        if webhooks := [*as_dict(self._document.get("webhooks"))]:
            yield f"Webhooks are requests that the API sends, and are left out: {_some(webhooks)}."
        asked = {field.name for each in operations for field in each.inputs if field.required}
        if keys := sorted(filter(looks_like_a_key, asked)):
            yield (
                f"Customers are asked for what may be your key: {_some(keys)}. "
                "If it is, name it in runtime.auth and take it out of the inputs."
            )
        entries = [e for e in self._entries if not self._security.admits(as_dict(e.operation))]
        if barred := [entry.id or f"{entry.method} {entry.path}" for entry in entries]:
            yield f"A listing has one credential, and these ask for another: {_some(barred)}."


def _address_of(servers: Any, source_url: str | None) -> str | None:
    """The URL of the first server that is not local, or else of the first server."""
    base = http_url(source_url or "")
    locations = (_filled(as_dict(each)) for each in as_list(servers)[:ALTERNATIVES])
    urls = [url for location in locations if (url := _absolute(location, base))]
    if not urls:
        return None
    url = next((url for url in urls if not is_local(url)), urls[0])
    if base and is_local(url):
        # If the document says localhost, the server is where the document came from.
        url = base.origin().with_path(url.raw_path, encoded=True)
    address = str(url.with_user(None).with_fragment(None)).rstrip("/")
    return address if len(address) <= limits.URL_CHARS else None


def _filled(server: dict[str, Any]) -> str | None:
    """A server's URL with its variables filled in. None if a variable has no value."""
    variables = as_dict(server.get("variables"))

    def value(match: re.Match[str]) -> str:
        variable = as_dict(variables.get(match[1]))
        choices = [variable.get("default"), *as_list(variable.get("enum"))[:1], match[0]]
        chosen = next(choice for choice in choices if choice is not None)
        return as_str(chosen[: limits.URL_CHARS] if isinstance(chosen, str) else chosen)

    filled = _VARIABLE.sub(value, as_str(server.get("url"))[: limits.URL_CHARS])
    return None if "{" in filled or len(filled) > limits.URL_CHARS else filled


def _absolute(location: str | None, base: URL | None) -> URL | None:
    if location is None:
        return None
    location = f"//{location}" if _BARE_HOST.match(location) else location or "/"
    if base:
        return http_url(location, base)
    return http_url(f"https:{location}" if location.startswith("//") else location)


def _too_large(most: str) -> InvalidRequest:
    return InvalidRequest(f"A document may have {most} at most. Import a part of it.")


def _parameter(written: Any) -> dict[str, Any]:
    name, place = as_str(as_dict(written).get("name")), as_dict(written).get("in")
    if not name or place not in ("path", "query", "header", "cookie", "body", "formData"):
        raise InvalidRequest(
            f'The parameter {quoted(name)} needs a "name", and an "in" such as "query".'
        )
    return swagger.parameter(written | {"name": name})


def _path(written: str) -> str:
    """Drops any fragment, which authors add to give one path several operations."""
    path = written.partition("#")[0].strip()
    if not path.isprintable() or len(path) >= limits.URL_CHARS:
        raise InvalidRequest("Its path is too long, or is not one line of text.")
    return "/" + path.removeprefix("/")


def _effects(method: str) -> Effects:
    if method in SAFE_METHODS:
        return "none"
    return "some" if method == "POST" else "destructive"


def _description(owner: dict[str, Any]) -> str:
    summary, description = as_str(owner.get("summary")), as_str(owner.get("description"))
    return description if summary in description else f"{summary}\n\n{description}".strip()


def _some(names: list[str]) -> str:
    shown = ", ".join(map(quoted, names[:_NAMES_SHOWN]))
    return f"{shown} and {len(names) - _NAMES_SHOWN:,} more" if names[_NAMES_SHOWN:] else shown

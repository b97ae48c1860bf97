"""Each public surface as a set of one-line promises.

A line is worded so that a compatible change only adds lines, and a break takes one away. That is
why all that a caller must give stands in one line: asking for more changes it.

Each surface takes `shown`, which says whether a name counts. Only the names that the manual shows
are promised. `python -m tests.release.surfaces` adds them to `promises/`, and never removes a line.
"""

import dataclasses
import inspect
import json
import re
import typing
from functools import cache, cached_property
from pathlib import Path

import click
import msgspec

import piecework
import piecework.kit
from piecework.cli.exit_codes import ExitCode
from piecework.cli.main import main
from piecework.server import app
from piecework.server.bus.subjects import Address
from piecework.server.http import openapi
from piecework.server.settings import Settings
from piecework.server.web.manual.pages import pages, source
from piecework.server.web.manual.python_names import MADE_FOR_YOU, hints, is_ours
from piecework_schemas import errors, messages
from piecework_schemas.manifests import Manifest

PROMISES = Path(__file__).parent / "promises"
PROTOCOLS = ("__call__", "__enter__", "__aenter__", "__iter__", "__aiter__")
TO_AGENTS = ("Assignment", "Credentials", "Acknowledge", "Cancel", "Hired")
FROM_AGENTS = ("CredentialsRequest", "Heartbeat", "Success", "Failure", "Inquiry", "Hire")


@cache
def _names_in_manual():
    """The pages that the server generates count too."""
    shown = (page for page in pages().values() if page.file.startswith(("README", "docs/")))
    text = "\n".join(map(source, shown))
    code = " ".join(re.findall(r"^```.*?^```|`[^`\n]+`", text, re.MULTILINE | re.DOTALL))
    paths = map(_without_placeholders, re.findall(r"/[\w/{}.-]+", code))
    return {*re.findall(r"\w+", code), *re.findall(r"[\w-]+", code), *paths}


def _without_placeholders(path):
    """The manual writes `/v1/tasks/{id}` as `/v1/tasks/TASK_ID` too."""
    return re.sub(r"/(\{\w+\}|[A-Z_]+)(?=/|$)", "/*", path)


def in_manual(name):
    """Whether the name stands in an example or between backticks, on any page."""
    return name in _names_in_manual()


def any_name(name):
    return True


def python(shown):
    """The exported names, and the fields of whatever they return."""
    pending, seen = [], set()
    for module in (piecework, piecework.kit):
        for name in filter(shown, module.__all__):
            yield f"{module.__name__} exports {name}"
            pending.append(getattr(module, name))
    while pending:
        if (thing := pending.pop()) not in seen:
            seen.add(thing)
            describe = _class if inspect.isclass(thing) else _function
            yield from describe(thing.__name__, thing, pending, shown)


def _class(name, cls, reached, shown):
    if issubclass(cls, Exception):
        yield from (f"{name} is caught as {base.__name__}" for base in cls.__mro__[1:-2])
    if issubclass(cls, msgspec.Struct) or dataclasses.is_dataclass(cls):
        for field, kind in typing.get_type_hints(cls).items():
            if not field.startswith("_") and shown(field):
                yield f"{name}.{field}"
                reached += _ours_within(kind)
    if name in (*piecework.__all__, *piecework.kit.__all__):
        yield from _members(name, cls, reached, shown)


def _members(name, cls, reached, shown):
    if is_ours(cls.__init__) and not dataclasses.is_dataclass(cls):
        assigned = re.findall(r"self\.([a-z]\w*)(?::| =)", inspect.getsource(cls.__init__))
        yield from (f"{name}.{attribute}" for attribute in assigned if shown(attribute))
        if name not in MADE_FOR_YOU:
            yield from _function(name, cls.__init__, reached, shown)
    for key, member in inspect.getmembers_static(cls):
        if key not in PROTOCOLS and (key.startswith("_") or not shown(key)):
            continue
        if isinstance(member, property | cached_property):
            yield f"{name}.{key}"
            reached += _returned(getattr(member, "fget", None) or member.func)
        elif is_ours(function := getattr(member, "__func__", member)) and callable(function):
            yield from _function(f"{name}.{key}", function, reached, shown)


def _function(name, function, reached, shown):
    given = [
        p for p in inspect.signature(function).parameters.values() if p.name not in ("self", "cls")
    ]
    required = [p.name for p in given if p.default is p.empty and "VAR" not in p.kind.name]
    is_async = inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)
    yield f"{name}({', '.join(required)}){' is async' if is_async else ''}"
    for place, parameter in enumerate(given, 1):
        if parameter.kind is parameter.VAR_POSITIONAL:
            yield f"{name} takes any number of arguments"
        elif parameter.kind is parameter.VAR_KEYWORD:
            unpacked = typing.get_args(hints(function).get(parameter.name))
            is_listed = unpacked and typing.is_typeddict(unpacked[0])
            for key in filter(shown, unpacked[0].__annotations__) if is_listed else ["any keyword"]:
                yield f"{name} takes {key}"
        elif parameter.name in required or shown(parameter.name):
            yield f"{name} takes {parameter.name}"
            if parameter.kind is not parameter.KEYWORD_ONLY:
                yield f"{name} takes {parameter.name} in place {place}"
    reached += _returned(function)


def _returned(function):
    return _ours_within(hints(function).get("return"))


def _ours_within(kind):
    origin = typing.get_origin(kind) or kind
    found = [origin] if inspect.isclass(origin) and is_ours(origin) else []
    return found + [each for inner in typing.get_args(kind) for each in _ours_within(inner)]


def command_line(shown):
    yield from _command("piecework", main, shown)
    yield from (f"exit code {code.value} is {code.name.lower()}" for code in ExitCode)
    fields = msgspec.structs.fields(Settings)
    yield f"settings require: {', '.join(field.name for field in fields if field.required)}"
    yield from (f"setting PIECEWORK_{field.name.upper()}" for field in fields)


def _command(path, command, shown):
    required = [p.opts[0] for p in command.params if p.required]
    yield f"{path} requires: {', '.join(required) or 'nothing'}"
    arguments = [p for p in command.params if isinstance(p, click.Argument)]
    for parameter in command.params:
        if parameter in arguments:
            names = [f"argument {arguments.index(parameter) + 1}"]
        else:
            value = "" if parameter.is_flag else " VALUE"
            flags = filter(shown, parameter.opts + parameter.secondary_opts)
            names = [flag + value for flag in flags]
        for name in names:
            yield f"{path} {name}"
            if parameter.multiple or parameter.nargs == -1:
                yield f"{path} {name} may repeat"
            for choice in filter(shown, getattr(parameter.type, "choices", ())):
                yield f"{path} {name} may be {choice}"
    if isinstance(command, click.Group):
        for name in filter(shown, command.list_commands(None)):
            yield from _command(f"{path} {name}", command.get_command(None, name), shown)


def http(shown):
    """Every route of the API reference, and the bodies of those that the manual's pages name."""
    document = json.loads(openapi.openapi_document(app.all_routes().routes))
    shapes = _Shapes(document["components"]["schemas"], shown)
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            yield (route := f"{method.upper()} {path}")
            if shown(_without_placeholders(path)):
                yield from _operation(route, operation, shapes, shown)
    yield from shapes.lines
    kinds = (kind for _, kind in inspect.getmembers(errors, inspect.isclass))
    codes = (kind.code for kind in kinds if issubclass(kind, Exception))
    yield from (f"error code {code}" for code in filter(shown, codes))


def _operation(route, operation, shapes, shown):
    parameters = operation.get("parameters", [])
    required = [each["name"] for each in parameters if each.get("required")]
    yield f"{route} is {operation['operationId']}, and requires: {', '.join(required) or 'nothing'}"
    yield from (
        f"{route} reads {each['in']} {each['name']}" for each in parameters if shown(each["name"])
    )
    if operation.get("security") == [] or {} in operation.get("security", ()):
        yield f"{route} needs no key"
    for media_type, body in operation.get("requestBody", {}).get("content", {}).items():
        shapes.add(f"{route} takes {media_type}", body.get("schema", {}), "sent")
    for status, response in operation["responses"].items():
        if status.startswith(("2", "3")):
            yield f"{route} answers {status}"
        for media_type, body in response.get("content", {}).items():
            place = f"{route} answers {status} with" if status.startswith("2") else "an error is"
            shapes.add(f"{place} {media_type}", body.get("schema", {}), "received")


def agents(shown):
    """What an agent publishes, and the messages that it sends and gets, over NATS or HTTP."""
    kinds = {name: getattr(messages, name) for name in TO_AGENTS + FROM_AGENTS}
    kinds["Manifest"] = Manifest
    schemas, components = msgspec.json.schema_components(
        kinds.values(), schema_hook=lambda money: {"type": "string"}
    )
    shapes = _Shapes(components, shown)
    for name, schema in zip(kinds, schemas, strict=True):
        role = "received" if name in TO_AGENTS else "sent"
        shapes.add(f"an agent's {role} message", schema, role)
    yield from shapes.lines
    address = Address("VERSION", "KEY", "INSTANCE")
    subjects = (
        address.work,
        address.control,
        address.heartbeat,
        address.result("PROCESS", "ATTEMPT"),
    )
    yield from (f"subject {subject}" for subject in subjects)
    yield from (
        f"error code {c}" for c in (messages.BUSY, messages.INVALID_INPUT, messages.NEEDS_HUMAN)
    )


class _Shapes:
    """JSON Schemas as promises. What is `sent` may come to allow more, and what is `received` may
    gain keys. So the first promises each of its types, and the second all of them in one line."""

    def __init__(self, components, shown):
        self.lines = set()
        self._shown = shown
        self._components = components
        self._seen = set()

    def add(self, place, schema, role):
        kinds = sorted(set(self._kinds(place, schema, role)))
        for kind in kinds if role == "sent" else [" or ".join(kinds)]:
            self.lines.add(f"{place}: {kind}")

    def _kinds(self, place, schema, role):
        if not isinstance(schema, dict):
            return ["anything"]
        if "$ref" in schema:
            name = schema["$ref"].rpartition("/")[2]
            # The suffix says only that it is received, which its lines say too.
            shape, name = self._components[name], name.removesuffix("Output")
            if (name, role) not in self._seen:
                self._seen.add((name, role))
                self._kinds(f"{role} {name}", shape, role)
            return [name]
        if alternatives := schema.get("anyOf") or schema.get("oneOf"):
            return [kind for each in alternatives for kind in self._kinds(place, each, role)]
        words = filter(self._shown, schema.get("enum", ()))
        self.lines.update(f"{place} may be {json.dumps(word)}" for word in words)
        if "properties" in schema:
            self._add_keys(place, schema, role)
        for keyword, suffix in (("items", "[]"), ("additionalProperties", "{}")):
            if schema.get(keyword):
                self.add(place + suffix, schema[keyword], role)
        kind = schema.get("type", "a choice" if "enum" in schema else "anything")
        return kind if isinstance(kind, list) else [kind]

    def _add_keys(self, place, schema, role):
        required = sorted(schema.get("required", ()))
        if role == "sent":
            self.lines.add(f"{place} requires: {', '.join(required) or 'nothing'}")
        else:
            self.lines.update(
                f"{place}.{key} is always there" for key in required if self._shown(key)
            )
        for key in filter(self._shown, schema["properties"]):
            self.add(f"{place}.{key}", schema["properties"][key], role)


SURFACES = {surface.__name__: surface for surface in (python, command_line, http, agents)}


def promised(name):
    path = PROMISES / f"{name}.txt"
    return set(path.read_text("utf-8").splitlines()) if path.exists() else set()


if __name__ == "__main__":
    for name, surface in SURFACES.items():
        lines = sorted(promised(name).union(surface(in_manual)))
        (PROMISES / f"{name}.txt").write_text("\n".join(lines) + "\n", "utf-8")

"""The reference to every public Python name, written from signatures and docstrings."""

import ast
import dataclasses
import inspect
import re
from collections.abc import Iterator
from textwrap import dedent, indent
from types import NoneType, UnionType
from typing import Annotated, Any, Union, Unpack, get_args, get_origin, get_type_hints

import msgspec

import piecework
import piecework.kit
from piecework.sdk.client.requests import TaskOptions
from piecework.server.web.manual.prose import as_prose

#: Their constructors are private.
MADE_FOR_YOU = ("Context", "Skill", "Toolkit", "Turn")
_ATTRIBUTE = re.compile(r"((?:^ *#:.*\n)*) *self\.([a-z]\w*)(?::| =)", re.MULTILINE)


def python_reference() -> Iterator[str]:
    for module in (piecework, piecework.kit):
        things = {name: getattr(module, name) for name in module.__all__}
        for name, thing in sorted(things.items(), key=lambda item: _is_error(item[1])):
            yield f"## {name}"
            yield f"`from {module.__name__} import {name}`"
            yield from _class(thing) if inspect.isclass(thing) else _function(thing)


def _class(cls: Any) -> Iterator[str]:
    is_record = issubclass(cls, msgspec.Struct) or dataclasses.is_dataclass(cls)
    has_constructor = is_ours(cls.__init__) and not is_record
    header = f"class {cls.__name__}" + (f"({cls.__base__.__name__})" if _is_error(cls) else "")
    if has_constructor and cls.__name__ not in MADE_FOR_YOU:
        yield _code(f"{header}:\n{indent(_signature(cls.__init__), '    ')}")
    yield from _docstring(cls)
    if is_record:
        yield "\n".join(_fields(cls))
    if has_constructor and (attributes := "\n".join(_attributes(cls))):
        yield from ("Its attributes:", attributes)
    for key, member in inspect.getmembers_static(cls):
        holders = (getattr(member, each, None) for each in ("fget", "func", "__func__"))
        function = next(filter(None, holders), member)
        if not key.startswith("_") and inspect.isfunction(function) and is_ours(function):
            yield f"### {cls.__name__}.{key}"
            yield from _function(function)


def _function(function: Any) -> Iterator[str]:
    yield _code(_signature(function))
    yield from _docstring(function)
    for name, hint in hints(inspect.unwrap(function)).items():
        if get_origin(hint) is Unpack:
            keys = ", ".join(f"`{key}`" for key in get_args(hint)[0].__annotations__)
            yield f"`**{name}` takes {keys}."


def _signature(function: Any) -> str:
    """As it stands in the source, where it is formatted and its types have their short names."""
    source = dedent(inspect.getsource(function))
    definition: Any = ast.parse(source).body[0]
    lines = source.splitlines()[: definition.body[0].lineno - 1]
    return re.sub(r"\s*#.*", "", "\n".join(lines)).rstrip().removesuffix(":")


def _fields(cls: type) -> Iterator[str]:
    kinds = get_type_hints(cls)
    for name, hint in get_type_hints(cls, include_extras=True).items():
        notes = get_args(hint)[1:] if get_origin(hint) is Annotated else ()
        description = "".join(getattr(note, "description", None) or "" for note in notes)
        if not name.startswith("_"):
            yield _item(f"`{name}` (`{_type_name(kinds[name])}`)", description)


def _attributes(cls: Any) -> Iterator[str]:
    for comment, name in _ATTRIBUTE.findall(inspect.getsource(cls.__init__)):
        yield _item(f"`{name}`", comment.replace("#:", ""))


def _item(label: str, description: str) -> str:
    return f"- {label}{description and ': '}{as_prose(description)}"


def _type_name(hint: object) -> str:
    if get_origin(hint) in (Union, UnionType):
        kinds = (each for each in get_args(hint) if each is not msgspec.UnsetType)
        return " | ".join("None" if each is NoneType else _type_name(each) for each in kinds)
    return hint.__name__ if isinstance(hint, type) else re.sub(r"\b(\w+\.)+(?=\w)", "", str(hint))


def _docstring(thing: object) -> Iterator[str]:
    """An indented paragraph is an example."""
    for paragraph in inspect.cleandoc(thing.__doc__ or "").split("\n\n"):
        yield _code(dedent(paragraph)) if paragraph.startswith("    ") else as_prose(paragraph)


def _code(text: str) -> str:
    return f"```python\n{text}\n```"


def _is_error(thing: object) -> bool:
    return inspect.isclass(thing) and issubclass(thing, Exception)


def hints(function: object) -> dict[str, Any]:
    """Some modules import `TaskOptions` only for the type checker."""
    return get_type_hints(function, localns={"TaskOptions": TaskOptions})


def is_ours(thing: object) -> bool:
    return str(getattr(thing, "__module__", "")).startswith("piecework")

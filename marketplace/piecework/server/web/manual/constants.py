"""The reference to limits and settings, written from the comments beside their declarations.

In those files, a comment that opens a block of lines is a heading, which a note may follow. A `#:`
comment describes the names that are declared below it, up to the next such comment.
"""

import inspect
import re
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Literal, get_args, get_origin

from msgspec.structs import fields

from piecework.cli.doctor import variables
from piecework.server import settings
from piecework_schemas import limits, shared_settings

_SECTION = re.compile(r"(?<=[\n(]\n) *# (?P<title>[^.\n]+)\.? ?(?P<note>.*)\n(?P<lines>(?:.+\n)+)")
_ENTRY = re.compile(r"(?P<comment>(?: *#:.*\n)+)(?P<declarations>(?:(?! *#:).+\n)+)")
_DECLARED = re.compile(r'^(?: {4})?"?(\w+)(?:: | = |",)', re.MULTILINE)


def limits_reference() -> Iterator[str]:
    return _sections(limits, _limit)


def settings_reference() -> Iterator[str]:
    yield from _sections(variables, lambda name: f"`{name}`")
    yield from _sections(settings, _server_setting)
    yield "## Shared settings"
    yield "\n".join(_shared_settings())


def _sections(module: ModuleType, label: Callable[[str], str]) -> Iterator[str]:
    for section in _SECTION.finditer(inspect.getsource(module)):
        yield f"## {section['title']}"
        if section["note"]:
            yield section["note"]
        yield "\n".join(_item(entry, label) for entry in _ENTRY.finditer(section["lines"]))


def _item(entry: re.Match[str], label: Callable[[str], str]) -> str:
    names = ", ".join(map(label, _DECLARED.findall(entry["declarations"])))
    return f"- {names}: {' '.join(entry['comment'].replace('#:', '').split())}"


def _limit(name: str) -> str:
    value = getattr(limits, name)
    for unit, size in (("MiB", limits.MIB), ("KiB", limits.KIB)):
        if "BYTES" in name and value % size == 0:
            return f"`{name}` ({value // size:,} {unit})"
    return f"`{name}` ({value:,})"


def _server_setting(name: str) -> str:
    [field] = (each for each in fields(settings.Settings) if each.name == name)
    if field.required or field.default is None:
        return f"`{settings.variable_of(name)}`"
    default = int(field.default) if isinstance(field.default, bool) else field.default
    choices = get_args(field.type) if get_origin(field.type) is Literal else ()
    return _with_default(name, str(default), choices)


def _shared_settings() -> Iterator[str]:
    defaults = shared_settings.as_texts(shared_settings.SharedSettings())
    choices = shared_settings.choices()
    for name, description in shared_settings.descriptions().items():
        words = tuple(word for word, _ in choices.get(name, ()))
        yield f"- {_with_default(name, defaults[name], words)}: {description}"


def _with_default(name: str, default: str, choices: tuple[str, ...]) -> str:
    others = ", ".join(f"`{word}`" for word in choices if word != default)
    return f"`{settings.variable_of(name)}` (`{default}`{others and f'; or {others}'})"

"""Finding the file ids in a field's value, from where its schema has the file format."""

from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import unquote

from piecework_schemas.files import FILE_FORMAT
from piecework_schemas.schema_costs import follow

#: A path into a value. Each step is the name of a property, or None for every item of a list.
FileLocation = tuple[str | None, ...]


def places_in(schema: dict[str, Any]) -> tuple[FileLocation, ...]:
    """Where the schema has files. It ends, since schemas are bounded and have no `$ref` cycle."""
    return tuple(dict.fromkeys(_places(schema, schema, ())))


def ids_at(place: FileLocation, value: object) -> Iterator[str]:
    if not place:
        if isinstance(value, str):
            yield value
    elif place[0] is None:
        for item in value if isinstance(value, list) else ():
            yield from ids_at(place[1:], item)
    elif isinstance(value, dict):
        yield from ids_at(place[1:], value.get(place[0]))


def with_files(
    input: dict[str, Any], schema_of: Callable[[str], Any], store: Callable[[str], str]
) -> dict[str, Any]:
    """A case's input, with each `@PATH` in a file field replaced by the id that `store` gives."""

    def stored(value: object) -> object:
        if isinstance(value, list):
            return [stored(each) for each in value]
        return store(value[1:]) if isinstance(value, str) and value.startswith("@") else value

    return {
        name: stored(value) if places_in(schema_of(name) or {}) else value
        for name, value in input.items()
    }


def _places(part: object, root: dict[str, Any], here: FileLocation) -> Iterator[FileLocation]:
    if not isinstance(part, dict):
        return
    if part.get("format") == FILE_FORMAT:
        yield here
    yield from _places(part.get("items"), root, (*here, None))
    for name, inner in part.get("properties", {}).items():
        yield from _places(inner, root, (*here, name))
    for keyword in ("allOf", "anyOf", "oneOf"):
        for branch in part.get(keyword, ()):
            yield from _places(branch, root, here)
    if reference := part.get("$ref"):
        yield from _places(_target(reference, root), root, here)


def _target(reference: str, root: dict[str, Any]) -> object:
    steps = unquote(reference).split("/")[1:]
    return follow(root, [step.replace("~1", "/").replace("~0", "~") for step in steps])

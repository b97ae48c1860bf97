"""The dictionary as a file, to keep in version control or to take to another marketplace."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from msgspec.structs import asdict

from piecework.server.market.dictionary import IN_USE, Dictionary
from piecework.server.market.editions import Edition, require_sound
from piecework_schemas.equivalence import difference
from piecework_schemas.errors import Conflict, InvalidRequest, NotFound, PieceworkError
from piecework_schemas.fields import Amendment, Deprecation, DictionaryFile, Field, FiledField


def export(dictionary: Dictionary) -> DictionaryFile:
    in_use = [entry.field for entry in dictionary.entries() if entry.field.status in IN_USE]
    return DictionaryFile([_filed(field) for field in sorted(in_use, key=lambda each: each.name)])


def require_sound_file(file: DictionaryFile) -> None:
    for index, field in enumerate(file.fields):
        require_sound(field, f"fields[{index}].")
    for name, count in Counter(field.name for field in file.fields).most_common(1):
        if count > 1:
            raise InvalidRequest(f'fields: "{name}" is listed {count} times. Keep one.')


def merge(edition: Edition, file: DictionaryFile) -> None:
    """A file only adds: what it leaves out stays, and no deprecation is taken back."""
    for index, field in enumerate(file.fields):
        with _at(index):
            _add_or_amend(edition, field)
    for index, field in enumerate(file.fields):
        if field.replaced_by:
            with _at(index):
                edition.deprecate(field.name, Deprecation(field.replaced_by, field.reason))


def _add_or_amend(edition: Edition, field: FiledField) -> None:
    if not (known := edition.in_use(field.name)):
        edition.add(field)
    elif differs := difference(known, field):
        raise Conflict(
            f'"{field.name}" is approved with another {differs}, which never changes. '
            "Give this field a new name."
        )
    else:
        edition.amend(field.name, Amendment(field.description, field.aliases))


@contextmanager
def _at(index: int) -> Iterator[None]:
    try:
        yield
    except PieceworkError as fault:
        kind = InvalidRequest if isinstance(fault, NotFound) else type(fault)
        raise kind(f"fields[{index}]: {fault.detail}") from None


def _filed(field: Field) -> FiledField:
    return FiledField(**{key: value for key, value in asdict(field).items() if key != "status"})

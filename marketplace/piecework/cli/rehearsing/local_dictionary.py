"""A field dictionary with no database behind it: the starter fields, and those of a file."""

from collections.abc import Iterable
from datetime import UTC, datetime

from msgspec.structs import asdict, replace

from piecework.server.files.places import ids_at, places_in
from piecework.server.market.dictionary import Dictionary, Entry
from piecework.server.market.dictionary_files import require_sound_file
from piecework.server.market.starter import starter_fields
from piecework_schemas.errors import did_you_mean, quoted
from piecework_schemas.fields import DictionaryFile, Field, FieldProposal

_NEVER = datetime.min.replace(tzinfo=UTC)


class LocalDictionary(Dictionary):
    """A deprecated field counts as a field of its own here."""

    def __init__(self, file: DictionaryFile | None = None) -> None:
        if file:
            require_sound_file(file)
        proposals = [*starter_fields(), *(file.fields if file else ())]
        self._entries = {each.name: _entry(each) for each in proposals}
        self._approved, self._merged = {}, {}
        for entry in self._entries.values():
            self._file(entry.field, entry)

    def explain_unknown(self, name: str) -> str:
        return (
            f"{quoted(name)} is not in the starter dictionary, which is all that is known here."
            f"{did_you_mean(name, self._approved)} Add fields with --fields FILE.\n"
            "For those of your marketplace: piecework fields export > FILE\n"
            "For a new one, write in FILE: "
            "fields: [{name: NAME, description: TEXT, schema: {type: TYPE}}]"
        )

    def holds_files(self, names: Iterable[str]) -> bool:
        return any(places_in(self[name].field.schema) for name in names)

    def files_in(self, fields: dict[str, object]) -> set[str]:
        return {
            file_id
            for name, value in fields.items()
            for place in places_in(self[name].field.schema)
            for file_id in ids_at(place, value)
        }


def _entry(proposal: FieldProposal) -> Entry:
    return Entry(replace(Field(**asdict(proposal)), status="approved"), "", "", _NEVER)

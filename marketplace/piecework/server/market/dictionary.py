"""The field dictionary, as each process holds it in memory."""

from collections.abc import Collection, Iterable
from functools import cached_property
from typing import Any

from msgspec.structs import asdict
from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.market.mirror import Mirror
from piecework.server.store.tables.market import fields
from piecework_schemas import limits, wire
from piecework_schemas.errors import InvalidInput, did_you_mean, quoted
from piecework_schemas.field_schemas import FieldSchema
from piecework_schemas.fields import Field, FieldProposal


class Entry:
    def __init__(self, field: Field, proposed_by: str) -> None:
        self.field = field
        self.name = field.name
        self.proposed_by = proposed_by

    @cached_property
    def schema(self) -> FieldSchema:
        return FieldSchema(self.field.schema)


class Dictionary:
    def __init__(self, mirror: Mirror) -> None:
        self._entries: dict[str, Entry] = {}
        #: The approved entries, by name and by alias.
        self._approved: dict[str, Entry] = {}
        mirror.follow("field", self._reload)

    def __getitem__(self, name: str) -> Entry:
        return self._approved[name]

    def find(self, name: str) -> Entry | None:
        """The approved field with this name or alias."""
        return self._approved.get(name)

    def entry(self, name: str) -> Entry | None:
        """The field with this very name, approved or not."""
        return self._entries.get(name)

    def entries(self) -> Iterable[Entry]:
        return self._entries.values()

    def explain_unknown(self, name: str) -> str:
        if name in self._entries:
            return f"{quoted(name)} is proposed, but the operator has not approved it yet."
        return (
            f"{quoted(name)} is not in the dictionary.{did_you_mean(name, self._approved)} "
            "To add a field, run: piecework fields propose"
        )

    def check_input(self, input: dict[str, Any], where: str = "input") -> dict[str, Any]:
        """The same values under their fields' own names. A null counts as not given."""
        if wire.is_too_deep(input):
            raise InvalidInput(f"{where}: lists and objects may nest {limits.NESTING_DEPTH} deep.")
        checked: dict[str, Any] = {}
        for name, value in input.items():
            if not (entry := self._approved.get(name)):
                raise InvalidInput(f"{where}: {self.explain_unknown(name)}")
            if value is None:
                continue
            if entry.name in checked:
                raise InvalidInput(f'{where}: "{entry.name}" is given twice, once by an alias.')
            if not entry.schema.accepts(value):
                raise InvalidInput(f"{where}.{name}: {entry.schema.fault(value)}")
            checked[entry.name] = value
        return checked

    def with_former_names(self, fields: dict[str, Any]) -> dict[str, Any]:
        """The same values, also under the deprecated names that callers may still read."""
        return fields

    async def _reload(self, connection: AsyncConnection, names: Collection[str] | None) -> None:
        query = select(fields) if names is None else select(fields).where(fields.c.name.in_(names))
        for row in await connection.execute(query):
            definition = wire.load(row.definition, FieldProposal)
            entry = Entry(Field(**asdict(definition), status=row.status), row.proposed_by)
            self._entries[entry.name] = entry
            if row.status == "approved":
                self._approved.update(dict.fromkeys((entry.name, *definition.aliases), entry))

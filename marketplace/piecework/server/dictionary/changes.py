"""Edits to the dictionary, and its import and export as a file.

Each edit is checked against those before it, and all are saved together with their audit trail.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Any

from msgspec.structs import asdict, replace
from sqlalchemy.dialects.postgresql import insert

from piecework.server.accounts.callers import Caller
from piecework.server.cache import Change
from piecework.server.db.tables.market import field_events, fields
from piecework.server.dictionary.dictionary import IN_USE, Dictionary
from piecework_schemas import limits, wire
from piecework_schemas.errors import (
    Conflict,
    InvalidRequest,
    NotFound,
    PieceworkError,
    TooLarge,
    quoted,
)
from piecework_schemas.fields import (
    Amendment,
    Deprecation,
    DictionaryFile,
    Field,
    FieldAction,
    FieldEvent,
    FieldProposal,
    FiledField,
    difference,
)


class DictionaryChange:
    """The dictionary as one caller would leave it. Nothing is written before `save`."""

    def __init__(self, change: Change, dictionary: Dictionary, caller: Caller, now: datetime):
        self.dictionary = dictionary
        self.caller = caller
        self.now = now
        self.connection = change.connection
        self._change = change
        self._fields = {entry.name: entry.field for entry in dictionary.entries()}
        #: For each name and alias in use, the field that declares it.
        self._holders: dict[str, str] = {}
        #: The fields that are this caller's from now on.
        self._claimed: set[str] = set()
        #: Each with the one account besides the operator that may see it, if it is not public.
        self._events: list[tuple[FieldEvent, str | None]] = []
        for field in self._fields.values():
            self._index_names(field)

    def in_use(self, name: str) -> Field | None:
        """The approved or deprecated field with this very name."""
        return self._fields[name] if self._holders.get(name) == name else None

    def meaning(self, name: str) -> str | None:
        """The approved field that a name, an alias or a former name stands for."""
        meant = self._holders.get(name)
        while meant and (successor := self._fields[meant].replaced_by):
            meant = successor
        return meant

    def changed(self, action: FieldAction) -> list[str]:
        return [event.field.name for event, _ in self._events if event.action == action]

    def propose(self, proposal: FieldProposal) -> Field:
        field = Field(**_definition(proposal))
        self._claim(field)
        return self._put("proposed", field, self.caller.account_id)

    def add(self, proposal: FieldProposal) -> Field:
        """Approved at once, in place of any proposal for the name."""
        field = Field(**_definition(proposal), status="approved")
        self._claim(field)
        return self._put("imported", field)

    def approve(self, name: str) -> Field:
        if field := self.in_use(name):
            return field
        field = self._pending(name)
        self._require_free(field.name, *field.aliases)
        return self._put("approved", replace(field, status="approved"))

    def reject(self, name: str, reason: str) -> Field:
        if self.in_use(name):
            raise Conflict(f'"{name}" is approved, and may be in use. Deprecate it instead.')
        field = replace(self._pending(name), status="rejected", reason=reason)
        return self._put("rejected", field, self._proposer_of(name))

    def amend(self, name: str, amendment: Amendment) -> Field:
        field = self._require_in_use(name)
        own = self.meaning(name)
        added = [alias for alias in dict.fromkeys(amendment.aliases) if self.meaning(alias) != own]
        self._require_free(*added)
        if len(aliases := (*field.aliases, *added)) > limits.ALIASES_PER_FIELD:
            raise TooLarge(f'"{name}" may have {limits.ALIASES_PER_FIELD} aliases at most.')
        description = amendment.description or field.description
        amended = replace(field, description=description, aliases=aliases)
        return field if amended == field else self._put("amended", amended)

    def deprecate(self, name: str, deprecation: Deprecation) -> Field:
        """Deprecates a field. `FieldReviews.editing` checks that no listing would break."""
        field = self._require_in_use(name)
        if not (successor := self.meaning(deprecation.replaced_by)):
            raise NotFound(
                f"replaced_by: {self.dictionary.explain_unknown(deprecation.replaced_by)}"
            )
        if field.replaced_by and self.meaning(name) == successor:
            return field
        _require_replaceable(field, self._fields[successor])
        field = replace(field, status="deprecated", replaced_by=successor)
        return self._put("deprecated", replace(field, reason=deprecation.reason))

    async def save(self) -> None:
        if not self._events:
            return
        names = sorted({event.field.name for event, _ in self._events})
        rows, store = [self._row(self._fields[name]) for name in names], insert(fields)
        store = store.on_conflict_do_update(index_elements=["name"], set_=dict(store.excluded))
        await self._change.connection.execute(store, rows)
        history = [
            {
                "field": event.field.name,
                "id": event.id,
                "private_to": to,
                "event": wire.encode(event),
            }
            for event, to in self._events
        ]
        await self._change.connection.execute(insert(field_events), history)
        await self._change.touch("field", *names)

    def _claim(self, field: Field) -> None:
        self._require_free(field.name, *field.aliases)
        earlier = self.dictionary.entry(field.name)
        if earlier and earlier.field.status == "proposed":
            # Renewing one's own proposal must not restart its time, or it would hold for ever.
            if earlier.proposed_by == self.caller.account_id:
                return
            self._put("displaced", earlier.field, earlier.proposed_by)
        self._claimed.add(field.name)

    def _put(self, action: FieldAction, field: Field, private_to: str | None = None) -> Field:
        self._fields[field.name] = field
        self._index_names(field)
        # The cache's revision orders changes exactly, which processes' clocks do not.
        id = f"event_{self._change.revision:012x}{len(self._events):06x}"
        by = None if action == "displaced" else self.caller.account_name
        self._events.append((FieldEvent(id, action, by, self.now, field), private_to))
        return field

    def _index_names(self, field: Field) -> None:
        if field.status in IN_USE:
            self._holders.update(dict.fromkeys((field.name, *field.aliases), field.name))

    def _pending(self, name: str) -> Field:
        if not (field := self._fields.get(name)):
            raise NotFound(f"Nobody has proposed a field {quoted(name)}.")
        if field.status == "rejected":
            raise Conflict(f'The proposal for "{name}" was rejected. It must be proposed again.')
        return field

    def _proposer_of(self, name: str) -> str | None:
        entry = self.dictionary.entry(name)
        return entry.proposed_by if entry else None

    def _require_in_use(self, name: str) -> Field:
        if field := self.in_use(name):
            return field
        if holder := self._holders.get(name):
            raise NotFound(f'"{name}" is an alias. Name the field itself, "{holder}".')
        raise NotFound(self.dictionary.explain_unknown(name))

    def _require_free(self, *names: str) -> None:
        for name in names:
            if holder := self.meaning(name):
                raise Conflict(f'"{name}" already means the field "{holder}". Use another name.')

    def _row(self, field: Field) -> dict[str, object]:
        kept = None if field.name in self._claimed else self.dictionary.entry(field.name)
        return {
            "name": field.name,
            "definition": wire.encode(_definition(field)),
            "status": field.status,
            "reason": field.reason,
            "replaced_by": field.replaced_by,
            "proposed_by": kept.proposed_by if kept else self.caller.account_id,
            "proposed_at": kept.proposed_at if kept else self.now,
        }


def _require_replaceable(field: Field, successor: Field) -> None:
    if field.replaced_by:
        raise Conflict(f'"{field.name}" is deprecated already, for "{field.replaced_by}".')
    if successor.name == field.name:
        raise Conflict(f'"{field.name}" cannot be replaced by itself, or by a name for itself.')
    if differs := difference(field, successor):
        raise Conflict(
            f'"{successor.name}" cannot replace "{field.name}": its {differs} differs, '
            "so listings and callers would break."
        )


def _definition(field: FieldProposal) -> dict[str, Any]:
    return {key: getattr(field, key) for key in FieldProposal.__struct_fields__}


def export(dictionary: Dictionary) -> DictionaryFile:
    in_use = [entry.field for entry in dictionary.entries() if entry.field.status in IN_USE]
    return DictionaryFile([_filed(field) for field in sorted(in_use, key=lambda each: each.name)])


def import_file(change: DictionaryChange, file: DictionaryFile) -> None:
    """A file only adds: what it leaves out stays, and no deprecation is taken back."""
    for index, field in enumerate(file.fields):
        with _at(index):
            _add_or_amend(change, field)
    for index, field in enumerate(file.fields):
        if field.replaced_by:
            with _at(index):
                change.deprecate(field.name, Deprecation(field.replaced_by, field.reason))


def _add_or_amend(change: DictionaryChange, field: FiledField) -> None:
    if not (known := change.in_use(field.name)):
        change.add(field)
    elif differs := difference(known, field):
        raise Conflict(
            f'"{field.name}" is approved with another {differs}, which never changes. '
            "Give this field a new name."
        )
    else:
        change.amend(field.name, Amendment(field.description, field.aliases))


@contextmanager
def _at(index: int) -> Iterator[None]:
    try:
        yield
    except PieceworkError as fault:
        kind = InvalidRequest if isinstance(fault, NotFound) else type(fault)
        raise kind(f"fields[{index}]: {fault.detail}") from None


def _filed(field: Field) -> FiledField:
    return FiledField(**{key: value for key, value in asdict(field).items() if key != "status"})

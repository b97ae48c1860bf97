"""How a field gets into the dictionary: someone proposes it, and the operator approves."""

from datetime import datetime

from msgspec.structs import asdict, replace
from sqlalchemy import insert, update

from piecework.server.market.callers import Caller
from piecework.server.market.dictionary import Dictionary
from piecework.server.market.keyring import OPERATOR
from piecework.server.market.mirror import Change
from piecework.server.market.starter import starter_fields
from piecework.server.store.tables.market import fields
from piecework_schemas import limits, wire
from piecework_schemas.errors import Conflict, InvalidRequest, NotFound, TooLarge, quoted
from piecework_schemas.field_schemas import FieldSchema
from piecework_schemas.fields import Field, FieldProposal, FieldStatus


async def add_starter_fields(change: Change, dictionary: Dictionary, now: datetime) -> None:
    """A later release may ship more, which never displace what the deployment has."""
    new = [
        replace(field, aliases=tuple(a for a in field.aliases if not dictionary.find(a)))
        for field in starter_fields()
        if not dictionary.entry(field.name) and not dictionary.find(field.name)
    ]
    if new:
        await _store(change, new, "approved", OPERATOR, now)


async def propose(
    change: Change, dictionary: Dictionary, caller: Caller, proposal: FieldProposal, now: datetime
) -> Field:
    caller.require("sell")
    try:
        FieldSchema(proposal.schema)
    except ValueError as fault:
        raise InvalidRequest(f"schema: {fault}") from None
    if dictionary.entry(proposal.name):
        raise Conflict(f'The field "{proposal.name}" exists already. Use it, or another name.')
    _require_free_names(dictionary, proposal)
    _require_room(dictionary, caller)
    await _store(change, [proposal], "proposed", caller, now)
    return Field(**asdict(proposal))


async def approve(change: Change, dictionary: Dictionary, caller: Caller, name: str) -> Field:
    caller.require_operator("manage")
    if not (entry := dictionary.entry(name)):
        raise NotFound(f"Nobody has proposed a field {quoted(name)}.")
    if entry.field.status == "proposed":
        _require_free_names(dictionary, entry.field)
        approval = update(fields).where(fields.c.name == name).values(status="approved")
        await change.connection.execute(approval)
        await change.touch("field", name)
    return replace(entry.field, status="approved")


def _require_free_names(dictionary: Dictionary, proposal: FieldProposal) -> None:
    for name in (proposal.name, *proposal.aliases):
        if holder := dictionary.find(name):
            raise Conflict(f'"{name}" already means the field "{holder.name}". Use another name.')


def _require_room(dictionary: Dictionary, caller: Caller) -> None:
    waiting = sum(
        entry.proposed_by == caller.account_id and entry.field.status == "proposed"
        for entry in dictionary.entries()
    )
    if waiting >= limits.PROPOSALS_PER_ACCOUNT:
        raise TooLarge(f"This account has {waiting} proposals waiting, which is the limit.")


async def _store(
    change: Change,
    proposals: list[FieldProposal],
    status: FieldStatus,
    caller: Caller,
    now: datetime,
) -> None:
    common = {"status": status, "proposed_by": caller.account_id, "proposed_at": now}
    rows = [{"name": each.name, "definition": wire.encode(each), **common} for each in proposals]
    await change.connection.execute(insert(fields), rows)
    await change.touch("field", *(each.name for each in proposals))

"""Field proposals: a seller proposes a field, and it waits for the operator's review."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta

from msgspec.structs import asdict, replace
from sqlalchemy import delete, select
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.rules.dictionary import require_distinct_aliases
from piecework.rules.starter import starter_fields
from piecework.server.accounts.authentication import OPERATOR
from piecework.server.accounts.callers import Caller
from piecework.server.admission.checker import Requester
from piecework.server.cache import Change, ReplicatedCache
from piecework.server.clock import Clock
from piecework.server.db.pagination import PageRequest, by_name
from piecework.server.db.tables.market import field_events, fields, replaced_proposals
from piecework.server.dictionary.changes import DictionaryChange
from piecework.server.dictionary.dictionary import IN_USE, Dictionary, FieldEntry
from piecework.server.dictionary.near_duplicates import near_duplicates
from piecework.server.llm import Models
from piecework_schemas import limits, wire
from piecework_schemas.errors import Conflict, InvalidRequest, NotFound, TooLarge, quoted
from piecework_schemas.fields import Field, FieldProposal, NearDuplicate, Proposal, digest_of
from piecework_schemas.pages import Page

#: How long a proposal that nobody reviews keeps others from proposing its name.
PROPOSAL_HOLD = timedelta(days=14)


@dataclass(frozen=True)
class Proposals:
    cache: ReplicatedCache
    clock: Clock
    dictionary: Dictionary
    models: Models
    #: Raises if an account, by id, may not store this many more bytes.
    require_storage: Callable[[str, int], Awaitable[None]]
    #: Tells the operator of a new proposal, in the transaction that stores it.
    announce: Callable[[Change, Proposal], Awaitable[None]]

    async def submit(self, caller: Caller, proposal: FieldProposal, *, dry_run: bool) -> Proposal:
        """A dry run only shows its near-duplicates."""
        caller.require("sell")
        dictionary, now = self.dictionary, self.clock.now()
        if fault := await dictionary.checker.schema_fault(
            proposal.schema, Requester(caller.account_id)
        ):
            raise InvalidRequest(f"schema: {fault}")
        require_distinct_aliases(proposal)
        entry = FieldEntry(Field(**asdict(proposal)), caller.account_id, caller.account_name, now)
        if not dry_run:
            await self.require_storage(caller.account_id, len(wire.encode(proposal)))
            async with self.cache.change() as change:
                await propose(DictionaryChange(change, dictionary, caller, now), proposal)
                if not caller.operator:
                    await self.announce(change, _as_proposal(entry, []))
        return (await self._for_review([entry], caller))[0]

    async def withdraw(self, caller: Caller, name: str) -> None:
        """Deletes the account's waiting or rejected proposal, with its history."""
        caller.require("sell")
        async with self.cache.change() as change:
            entry = self.dictionary.entry(name)
            if not entry or entry.proposed_by != caller.account_id:
                raise NotFound(f"This account has proposed no field {quoted(name)}.")
            if entry.field.status in IN_USE:
                raise Conflict(f'"{name}" is approved, and may be in use. It cannot be withdrawn.')
            await change.connection.execute(delete(field_events).filter_by(field=name))
            await change.connection.execute(delete(fields).filter_by(name=name))
            await _note_replaced(change.connection, name, self.clock.now())
            await change.touch("field", name)

    async def queue(
        self, caller: Caller, window: PageRequest, proposer: str | None = None
    ) -> Page[Proposal]:
        """The operator gets all that wait. Others get their own, the rejected ones too."""
        caller.require("read", "sell")
        await self.cache.refresh()
        statuses = ("proposed",) if caller.operator else ("proposed", "rejected")
        entries = (
            entry
            for entry in self.dictionary.entries()
            if entry.field.status in statuses and entry.is_visible_to(caller)
            if proposer in (None, entry.proposer)
        )
        page = by_name(entries, _place_in_queue, window, lambda entry: entry)
        return Page(await self._for_review(page.items, caller), page.next)

    async def waiting(self, caller: Caller, name: str) -> Proposal:
        caller.require_operator("read")
        await self.cache.refresh()
        if not (entry := self.dictionary.entry(name)) or entry.field.status != "proposed":
            raise NotFound(f"No proposal for {quoted(name)} is waiting. It may have been decided.")
        return (await self._for_review([entry], caller))[0]

    async def approved(self, caller: Caller, window: PageRequest) -> Page[Field]:
        """The fields in use that the caller's account proposed."""
        await self.cache.refresh()
        own = (
            entry.field
            for entry in self.dictionary.entries()
            if entry.proposed_by == caller.account_id and entry.is_visible_to(None)
        )
        return by_name(own, lambda field: field.name, window, lambda field: field)

    async def _for_review(self, entries: list[FieldEntry], caller: Caller) -> list[Proposal]:
        """Only the operator is shown other proposals among the near-duplicates."""
        statuses = ("approved", "proposed") if caller.operator else ("approved",)
        known = [entry for entry in self.dictionary.entries() if entry.field.status in statuses]
        found = await near_duplicates(entries, known, self.models.embedder)
        return [_as_proposal(entry, alike) for entry, alike in zip(entries, found, strict=True)]


def _as_proposal(entry: FieldEntry, alike: list[NearDuplicate]) -> Proposal:
    return Proposal(
        **asdict(entry.field),
        proposed_by=entry.proposer,
        proposed_at=entry.proposed_at,
        digest=digest_of(entry.field),
        near_duplicates=alike,
    )


async def add_starter_fields(change: Change, dictionary: Dictionary, now: datetime) -> None:
    """A later release may ship more, which never displace a field or a waiting proposal."""
    edit = DictionaryChange(change, dictionary, OPERATOR, now)
    for field in starter_fields():
        entry = dictionary.entry(field.name)
        if not edit.meaning(field.name) and not (entry and entry.field.status == "proposed"):
            aliases = tuple(alias for alias in field.aliases if not edit.meaning(alias))
            edit.add(replace(field, aliases=aliases))
    await edit.save()


async def propose(edit: DictionaryChange, proposal: FieldProposal) -> None:
    if edit.in_use(proposal.name):
        raise Conflict(f'The field "{proposal.name}" exists already. Use it, or another name.')
    if earlier := edit.dictionary.entry(proposal.name):
        _require_released(earlier, edit.caller, edit.now)
        if earlier.field.status == "proposed" and not edit.caller.operator:
            await _note_replaced(edit.connection, proposal.name, edit.now)
    edit.propose(proposal)
    _require_room(edit.dictionary, edit.caller)
    await edit.save()


async def approve_as_read(edit: DictionaryChange, digests: Mapping[str, str | None]) -> list[Field]:
    """Approves each name, if its definition is the one that the operator read.

    Without a digest, that is known only if the name has had no other proposal lately.
    """
    name = replaced_proposals.c.name
    replaced = set(await edit.connection.scalars(select(name).where(name.in_(digests))))
    for each, read in digests.items():
        if not (entry := edit.dictionary.entry(each)) or entry.field.status != "proposed":
            continue
        if read != digest_of(entry.field) and (read or each in replaced):
            raise Conflict(
                f'The proposal for "{each}" has been replaced. Read it again with: piecework '
                "fields proposals. Then give its digest with the approval."
            )
    return [edit.approve(each) for each in digests]


async def _note_replaced(connection: AsyncConnection, name: str, now: datetime) -> None:
    """A note is kept for as long as a proposal holds its name."""
    is_old = replaced_proposals.c.replaced_at < now - PROPOSAL_HOLD
    is_done = replaced_proposals.c.name.not_in(select(fields.c.name).filter_by(status="proposed"))
    await connection.execute(delete(replaced_proposals).where(is_old, is_done))
    note = insert(replaced_proposals).values(name=name, replaced_at=now)
    await connection.execute(
        note.on_conflict_do_update(index_elements=["name"], set_={"replaced_at": now})
    )


def _place_in_queue(entry: FieldEntry) -> str:
    return f"{round(entry.proposed_at.timestamp() * 1e6):020d}_{entry.name}"


def _require_released(earlier: FieldEntry, caller: Caller, now: datetime) -> None:
    """A proposal never changes under review, so that what is approved is what was read."""
    if earlier.field.status != "proposed" or caller.operator:
        return
    if earlier.proposed_by == caller.account_id:
        raise Conflict(
            f'This account has proposed "{earlier.name}" already. '
            f"To change the proposal, first run: piecework fields withdraw {earlier.name}"
        )
    if now < earlier.proposed_at + PROPOSAL_HOLD:
        raise Conflict(
            f'The name "{earlier.name}" is taken by a proposal that awaits review, for '
            f"{PROPOSAL_HOLD.days} days at most. Try again later, or use another name."
        )


def _require_room(dictionary: Dictionary, caller: Caller) -> None:
    waiting = sum(
        entry.proposed_by == caller.account_id and entry.field.status == "proposed"
        for entry in dictionary.entries()
    )
    if waiting >= limits.PROPOSALS_PER_ACCOUNT:
        raise TooLarge(
            f"This account has {waiting} proposals waiting, and 1 more would pass the limit "
            f"of {limits.PROPOSALS_PER_ACCOUNT}."
        )

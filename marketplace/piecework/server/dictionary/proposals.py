"""How a field gets into the dictionary: someone proposes it, and the operator reviews it.

MERGED:
One field's proposal, from a seller's request to its near-duplicates.
"""

from datetime import datetime, timedelta
from typing import TYPE_CHECKING

from msgspec.structs import asdict, replace

from piecework.rules.dictionary import require_distinct_aliases
from piecework.rules.starter import starter_fields
from piecework.server.accounts.authentication import OPERATOR
from piecework.server.accounts.callers import Caller
from piecework.server.admission.checker import Requester
from piecework.server.cache import Change
from piecework.server.db.pagination import PageRequest, by_name
from piecework.server.dictionary.changes import DictionaryChange
from piecework.server.dictionary.dictionary import Dictionary, FieldEntry
from piecework.server.dictionary.near_duplicates import near_duplicates
from piecework_adapters.llm.interfaces import Embedder
from piecework_schemas import limits, wire
from piecework_schemas.errors import Conflict, InvalidRequest, TooLarge
from piecework_schemas.fields import Field, FieldProposal, Proposal
from piecework_schemas.pages import Page

if TYPE_CHECKING:
    from piecework.server.marketplace import Marketplace

#: How long a proposal that nobody reviews keeps others from proposing its name.
PROPOSAL_HOLD = timedelta(days=14)


async def add_starter_fields(change: Change, dictionary: Dictionary, now: datetime) -> None:
    """A later release may ship more, which never displace what the deployment has approved."""
    edition = DictionaryChange(change, dictionary, OPERATOR, now)
    for field in starter_fields():
        if not edition.meaning(field.name):
            aliases = tuple(alias for alias in field.aliases if not edition.meaning(alias))
            edition.add(replace(field, aliases=aliases))
    await edition.save()


async def propose(edition: DictionaryChange, *proposals: FieldProposal) -> None:
    for proposal in proposals:
        if edition.in_use(proposal.name):
            raise Conflict(f'The field "{proposal.name}" exists already. Use it, or another name.')
        if earlier := edition.dictionary.entry(proposal.name):
            _require_released(earlier, edition.caller, edition.now)
        edition.propose(proposal)
    _require_room(edition.dictionary, edition.caller, len(proposals))
    await edition.save()


async def queue(
    dictionary: Dictionary,
    embedder: Embedder | None,
    caller: Caller,
    window: PageRequest,
    proposer: str | None = None,
) -> Page[Proposal]:
    """All that waits, for the operator; for anyone else, their own that wait or were rejected."""
    caller.require("read", "sell")
    statuses = ("proposed",) if caller.operator else ("proposed", "rejected")
    entries = (
        entry
        for entry in dictionary.entries()
        if entry.field.status in statuses and entry.is_visible_to(caller)
        if proposer in (None, entry.proposer)
    )
    page = by_name(entries, _place_in_queue, window, lambda entry: entry)
    return Page(await for_review(page.items, dictionary, embedder, caller), page.next)


async def for_review(
    entries: list[FieldEntry], dictionary: Dictionary, embedder: Embedder | None, caller: Caller
) -> list[Proposal]:
    """Only the operator is shown other proposals among the near-duplicates."""
    statuses = ("approved", "proposed") if caller.operator else ("approved",)
    known = [entry for entry in dictionary.entries() if entry.field.status in statuses]
    found = await near_duplicates(entries, known, embedder)
    return [
        Proposal(
            **asdict(entry.field),
            proposed_by=entry.proposer,
            proposed_at=entry.proposed_at,
            near_duplicates=alike,
        )
        for entry, alike in zip(entries, found, strict=True)
    ]


def _place_in_queue(entry: FieldEntry) -> str:
    return f"{round(entry.proposed_at.timestamp() * 1e6):020d}_{entry.name}"


def _require_released(earlier: FieldEntry, caller: Caller, now: datetime) -> None:
    """A proposal never changes under review, so that what is approved is what was read."""
    if earlier.field.status != "proposed" or caller.operator:
        return
    if earlier.proposed_by == caller.account_id:
        raise Conflict(
            f'This account has proposed "{earlier.name}" already. '
            "To mend the proposal, ask the operator to reject it."
        )
    if now < earlier.proposed_at + PROPOSAL_HOLD:
        raise Conflict(
            f'The name "{earlier.name}" is taken by a proposal that awaits review, for '
            f"{PROPOSAL_HOLD.days} days at most. Try again later, or use another name."
        )


def _require_room(dictionary: Dictionary, caller: Caller, more: int) -> None:
    waiting = sum(
        entry.proposed_by == caller.account_id and entry.field.status == "proposed"
        for entry in dictionary.entries()
    )
    if more and waiting + more > limits.PROPOSALS_PER_ACCOUNT:
        raise TooLarge(
            f"This account has {waiting} proposals waiting, and {more} more would pass the limit "
            f"of {limits.PROPOSALS_PER_ACCOUNT}."
        )


async def submit(
    market: "Marketplace", caller: Caller, proposal: FieldProposal, *, dry_run: bool
) -> Proposal:
    """A proposal cannot be taken back, so a dry run shows its near-duplicates first."""
    caller.require("sell")
    dictionary, now = market.dictionary, market.clock.now()
    if fault := await dictionary.checker.schema_fault(
        proposal.schema, Requester(caller.account_id)
    ):
        raise InvalidRequest(f"schema: {fault}")
    require_distinct_aliases(proposal)
    if not dry_run:
        await market.file_access.unfunded.require(caller.account_id, len(wire.encode(proposal)))
        async with market.cache.change() as change:
            await propose(DictionaryChange(change, dictionary, caller, now), proposal)
    entry = FieldEntry(Field(**asdict(proposal)), caller.account_id, caller.account_name, now)
    return (await for_review([entry], dictionary, market.models.embedder, caller))[0]

"""One field's proposal, from a seller's request to its near-duplicates."""

from typing import TYPE_CHECKING

from msgspec.structs import asdict

from piecework.server.load.checker import Requester
from piecework.server.market import proposals
from piecework.server.market.callers import Caller
from piecework.server.market.dictionary import Entry
from piecework.server.market.editions import Edition, require_distinct_aliases
from piecework_schemas import wire
from piecework_schemas.errors import InvalidRequest
from piecework_schemas.fields import Field, FieldProposal, Proposal

if TYPE_CHECKING:
    from piecework.server.marketplace import Marketplace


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
        await market.locker.unfunded.require(caller.account_id, len(wire.encode(proposal)))
        async with market.mirror.change() as change:
            await proposals.propose(Edition(change, dictionary, caller, now), proposal)
    entry = Entry(Field(**asdict(proposal)), caller.account_id, caller.account_name, now)
    return (await proposals.for_review([entry], dictionary, market.models.embedder, caller))[0]

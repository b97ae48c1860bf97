"""A batch as it is stored, and as its customer sees it."""

from typing import Any

from msgspec import Struct, field
from sqlalchemy import Row, Select, select, text
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.accounts.callers import Caller
from piecework.server.batches.flow_control import Bills, RowPrices
from piecework.server.db.tables.batches import batches
from piecework_schemas import limits, wire
from piecework_schemas.batches import Batch, BatchColumn, BatchEstimate
from piecework_schemas.errors import NotFound, quoted
from piecework_schemas.money import Money
from piecework_schemas.tasks import Problem

Stored = Row[*tuple[Any, ...]]
#: Without the request, whose input may be large.
BATCHES = select(*(column for column in batches.c if column.name != "request"))
#: For one transaction. The statistics may date from before a batch's rows were copied in, and a
#: plan that trusts them reads all the rows to find a few.
BY_INDEX = text("""
    SELECT set_config(name, 'off', true)
    FROM unnest(ARRAY['enable_seqscan', 'enable_bitmapscan', 'enable_sort']) AS name
""")

_ROW_BYTES_AT_ONCE = 16 * limits.MIB


class Plan(Struct, frozen=True, kw_only=True):
    """What reading and estimating the file found."""

    name: str
    columns: list[BatchColumn]
    rows: int
    largest_row_bytes: int
    capabilities: list[str]
    has_effects: bool
    estimate: BatchEstimate
    prices: RowPrices

    def rows_at_once(self, most: int) -> int:
        """How many rows to hold in memory: `most`, or fewer if they are large."""
        return max(1, min(most, _ROW_BYTES_AT_ONCE // max(1, self.largest_row_bytes)))


class Reservation(Struct, frozen=True, array_like=True):
    """The part of the cap that is set aside for one try of a row. It is stored before that runs."""

    number: int
    tries: int
    max_price: int


class Progress(Struct, kw_only=True):
    """It changes only under the lock of its batch's row."""

    completed: int = 0
    failed: int = 0
    spent: int = 0
    bills: Bills = field(default_factory=Bills)
    reservations: list[Reservation] = []
    #: The fields that results have had, in order. They are the columns of an export.
    outputs: list[str] = []
    reason: Problem | None = None


class Cells(Struct, frozen=True, omit_defaults=True):
    """A row's values: by field for its task, and by column for the rest."""

    input: dict[str, Any] = {}
    extra: dict[str, Any] = {}


def visible_to(caller: Caller) -> Select[*tuple[Any, ...]]:
    """A connected app sees only the batches that run on its own key."""
    own = BATCHES.filter_by(account_id=caller.account_id)
    return own.filter_by(key_id=caller.key_id) if caller.app else own


async def find(
    connection: AsyncConnection, caller: Caller, id: str, *, lock: bool = False
) -> Stored:
    query = visible_to(caller).where(batches.c.id == id)
    if not (row := (await connection.execute(query.with_for_update() if lock else query)).first()):
        raise NotFound(f"This account has no batch {quoted(id)}.")
    return row


def view(row: Stored) -> Batch:
    plan, progress = wire.load(row.plan, Plan), wire.load(row.progress, Progress)
    return Batch(
        id=row.id,
        name=plan.name,
        status=row.status,
        reason=progress.reason,
        capabilities=plan.capabilities,
        has_effects=plan.has_effects,
        columns=plan.columns,
        rows=plan.rows,
        completed=progress.completed,
        failed=progress.failed,
        estimate=plan.estimate,
        max_price=None if row.max_price is None else Money(row.max_price),
        spent=Money(progress.spent),
        created_at=row.created_at,
        updated_at=row.updated_at,
    )

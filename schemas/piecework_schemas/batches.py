"""Batches: a task for each row of a file, under one estimate and one cap."""

from collections.abc import Iterable
from datetime import datetime
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field
from msgspec.structs import force_setattr

from piecework_schemas import limits
from piecework_schemas.errors import InvalidRequest
from piecework_schemas.money import Money, require_payable, stated
from piecework_schemas.names import FieldName, Id, Label
from piecework_schemas.requests import TaskRequest
from piecework_schemas.tasks import Problem

BatchStatus = Literal["estimated", "running", "cancelling", "paused", "cancelled", "completed"]
RowStatus = Literal["pending", "completed", "partial", "failed", "invalid"]
ResultFormat = Literal["jsonl", "csv", "xlsx"]
DecimalMark = Literal[".", ","]

#: The statuses in which rows may be running.
ACTIVE: frozenset[BatchStatus] = frozenset({"running", "cancelling"})

_Concurrency = Annotated[int, Meta(ge=1, le=limits.BATCH_CONCURRENCY)]
_TOTAL = Meta(description="The most that all the rows may cost, with what they have cost so far.")


class BatchRequest(TaskRequest, frozen=True, kw_only=True):
    """`file` or `rows`, and one of `capability`, `want` and `workflow`.

    The options of a task apply to every row, and `input` gives the values that a row lacks.
    Without `max_price` the rows are checked and estimated, and wait to be resumed.
    """

    max_price: Annotated[Money | None, _TOTAL] = None
    file: Annotated[
        Id | None,
        Meta(
            description="An upload in CSV, JSON Lines or xlsx. Its header is the first row that "
            "names fields. A comma, a semicolon, a tab or a bar may separate the cells. An empty "
            "cell gives no value, a list is written as JSON, a formula gives its saved value, and "
            "a time with no zone is in the account's."
        ),
    ] = None
    rows: Annotated[
        tuple[dict[str, Any], ...] | None, Meta(description="The rows, in place of a file.")
    ] = None
    source: Annotated[
        Label | None,
        Meta(
            description="Your name for where the rows come from. A row keeps the result that an "
            "earlier batch of this source, with the same task options, has for the same input."
        ),
    ] = None
    columns: Annotated[
        dict[Label, FieldName | None],
        Meta(max_length=limits.BATCH_COLUMNS),
        Meta(description="The field for a column, or null to keep the column from agents."),
    ] = field(default_factory=dict)
    sheet: Annotated[Label | None, Meta(description="The workbook's sheet to read.")] = None
    encoding: Annotated[
        Label | None, Meta(description='Of a file that is not Unicode, like "windows-1252".')
    ] = None
    decimal: Annotated[
        DecimalMark | None, Meta(description="The decimal mark, where numbers leave it open.")
    ] = None
    skip_bad_rows: Annotated[
        bool, Meta(description="Runs the good rows. By default one bad row refuses the file.")
    ] = False
    max_row_price: Annotated[Money | None, Meta(description="The most that one row may cost.")] = (
        None
    )
    concurrency: Annotated[
        _Concurrency | None, Meta(description="The most rows that may run at once.")
    ] = None

    def __post_init__(self) -> None:
        if [self.capability, self.want, self.workflow].count(None) != 2 or self.goal or self.quote:
            raise ValueError("give exactly one of capability, want and workflow")
        if self.conversation:
            raise ValueError("the rows of a batch run side by side, so it has no conversation")
        if (self.file is None) == (self.rows is None):
            raise ValueError("give either file or rows")
        if self.max_row_price is not None:
            force_setattr(self, "max_row_price", stated("max_row_price", self.max_row_price))
            require_payable("max_row_price", self.max_row_price)
        super().__post_init__()

    def for_each_row(self) -> TaskRequest:
        """The request that a row's values are added to."""
        options = {name: getattr(self, name) for name in TaskRequest.__struct_fields__}
        options["max_price"] = self.max_row_price
        return TaskRequest(**options)


class BatchResumption(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """What is left out stays as it was."""

    max_price: Annotated[Money | None, _TOTAL] = None
    retry_failed: Annotated[
        bool, Meta(description="Runs again the rows that failed and were charged nothing.")
    ] = False
    concurrency: _Concurrency | None = None

    def __post_init__(self) -> None:
        if self.max_price is not None:
            require_payable("max_price", self.max_price)


class BatchColumn(Struct, frozen=True):
    """One column of the file."""

    name: str
    field: Annotated[
        str | None, Meta(description="Null for a column that is only carried along to the results.")
    ]


class BatchEstimate(Struct, frozen=True):
    """For all the good rows, at the listed prices of the day that the batch was made."""

    expected: Money
    ceiling: Annotated[Money, Meta(description="The most that those agents could charge.")]


class Batch(Struct, frozen=True, kw_only=True):
    """A batch and its progress."""

    id: str
    name: Annotated[str, Meta(description="Its file's name.")]
    status: BatchStatus
    reason: Annotated[Problem | None, Meta(description="Why it is paused.")]
    capabilities: list[str]
    has_effects: Annotated[bool, Meta(description="Whether any of them acts on the world.")]
    columns: list[BatchColumn]
    rows: int
    completed: int
    failed: Annotated[int, Meta(description="The rows that are failed, partial or invalid.")]
    estimate: BatchEstimate
    max_price: Money | None
    spent: Money
    created_at: datetime
    updated_at: datetime


class BatchRow(Struct, kw_only=True):
    """One row and its result."""

    row: Annotated[int, Meta(description="Its number as a spreadsheet shows it.")]
    status: RowStatus
    input: Annotated[dict[str, Any], Meta(description="Its own values, by field.")]
    extra: Annotated[dict[str, Any], Meta(description="Its other columns, which no agent saw.")]
    output: dict[str, Any]
    error: Problem | None
    charge: Money
    task_id: str | None


def column_fields(lines: Iterable[str]) -> dict[str, str | None]:
    """A request's `columns`, from texts such as `Review=text`."""
    pairs = [line.rpartition("=") for line in lines]
    if not all(column.strip() for column, _, _ in pairs):
        raise InvalidRequest("columns: write COLUMN=FIELD, or COLUMN= to keep it from the agents.")
    return {column.strip(): name.strip() or None for column, _, name in pairs}

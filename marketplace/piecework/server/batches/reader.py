"""A worker process that reads a batch's file and checks its rows. `estimator.py` starts it.

It works in the folder that it is given. It reads `job` and `source` there, writes the rows for
PostgreSQL's binary COPY to `rows`, and then either `summary` or `refusal`. The kernel limits its
CPU time and its memory, so no file can take the server's.
"""

import re
import resource
import struct
import sys
from collections import Counter
from collections.abc import Iterator
from hashlib import sha256
from itertools import chain, islice, tee
from pathlib import Path
from typing import IO, Any
from zoneinfo import ZoneInfo

from msgspec import Struct, json

from piecework.rules.page_addresses import address_fault
from piecework.server.batches.cells import (
    BadCell,
    CellReader,
    as_json,
    date_orders,
    decimal_marks,
    is_blank,
    is_totals,
)
from piecework.server.batches.formats import Record, open_table
from piecework_schemas import limits, wire
from piecework_schemas.batches import BatchColumn
from piecework_schemas.errors import InvalidInput, PieceworkError, TooLarge, did_you_mean, quoted
from piecework_schemas.names import snake_case
from piecework_schemas.tasks import Problem
from piecework_schemas.validation import FieldSchema, first_misfit

COPIED_COLUMNS = ("batch_id", "number", "status", "shape", "input_digest", "cells", "error")
_COPY_START, _COPY_END = b"PGCOPY\n\xff\r\n\0" + bytes(8), b"\xff\xff"
_INTEGER = struct.Struct("!i")
_NAMES_SHOWN = 20
_DIGEST_BYTES = 16
_TOTALS = "it looks like a row of totals. Remove it, or if it is not one, move it up."


class Job(Struct, kw_only=True):
    batch_id: str
    #: The fields that a column may give, by each of their names, and their schemas.
    fields: dict[str, str]
    schemas: dict[str, dict[str, Any]]
    #: Those of them that are the dictionary's, and not a seller's own.
    shared: list[str]
    #: The lists whose lengths change a row's price.
    counted: list[str]
    columns: dict[str, str | None]
    sheet: str | None
    encoding: str | None
    decimal: str | None
    time_zone: str


class Shape(Struct):
    """The rows that give the same fields. `sample-N` has the input of the Nth shape's first."""

    rows: int = 0
    first_numbers: list[int] = []


class Summary(Struct):
    columns: list[BatchColumn]
    rows: int = 0
    largest_row_bytes: int = 0
    shapes: list[Shape] = []
    bad_rows: int = 0
    #: The first of them by number, each with its message.
    faults: dict[int, str] = {}


def _key(name: str) -> str:
    """`Page title`, `pageTitle` and `PAGE-TITLE` are all `page_title`."""
    plain = re.sub(r"[\W_]", "", name).casefold()
    return latin if len(latin := snake_case(name).replace("_", "")) >= len(plain) else plain


class _Columns:
    """Matches the names of columns to fields."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._by_key = {_key(name): field for name, field in job.fields.items()}
        self._stated = {_key(name): field for name, field in job.columns.items()}

    def matches(self, name: str) -> bool:
        return bool(self._stated.get(_key(name)) or self._field_of(name))

    def of(self, names: list[str]) -> list[BatchColumn]:
        last = max((place for place, name in enumerate(names, 1) if name), default=0)
        if last > limits.BATCH_COLUMNS:
            raise TooLarge(f"A batch may have {limits.BATCH_COLUMNS:,} columns.")
        columns, seen = [], Counter[str]()
        for place, name in enumerate(names[: limits.BATCH_COLUMNS], 1):
            seen[shown := name[: limits.MESSAGE_CHARS] or f"column {place}"] += 1
            unique = shown if seen[shown] == 1 else f"{shown} ({seen[shown]})"
            columns.append(BatchColumn(unique, self._field_of(name) if name else None))
        self._require_usable(columns, names)
        return columns

    def _field_of(self, name: str) -> str | None:
        if name in self._job.columns:
            return self._job.columns[name]
        if (key := _key(name)) in self._stated:
            return self._stated[key]
        field = self._job.fields.get(name) or self._by_key.get(key)
        return None if field in self._stated.values() else field

    def _require_usable(self, columns: list[BatchColumn], names: list[str]) -> None:
        if not any(names):
            raise InvalidInput("The file is empty.")
        has = f"The file's columns are {listed(list(filter(None, names)))}."
        for name in self._job.columns:
            if _key(name) not in map(_key, names):
                raise InvalidInput(f"There is no column {quoted(name)}. {has}")
        given = Counter(column.field for column in columns if column.field)
        if not given:
            fields = list(self._job.schemas)
            raise InvalidInput(
                f"No column is named after a field of this work: {listed(fields)}. {has}"
                f"{''.join(did_you_mean(name, fields) for name in names[:1])} Add a header row, "
                "or match a column to a field with: --column COLUMN=FIELD"
            )
        field, count = given.most_common(1)[0]
        if count > 1:
            both = listed([column.name for column in columns if column.field == field])
            raise InvalidInput(f'The columns {both} all give "{field}". Rename or remove one.')


def listed(names: list[str]) -> str:
    return ", ".join(map(quoted, names[:_NAMES_SHOWN])) + (", …" if names[_NAMES_SHOWN:] else "")


def _only(choices: set[str]) -> str | None:
    return next(iter(choices)) if len(choices) == 1 else None


def _with_next(records: Iterator[Record]) -> Iterator[tuple[Record, Record | None]]:
    current, following = tee(records)
    return zip(current, chain(islice(following, 1, None), [None]), strict=False)


def _copy_row(*values: bytes | int | None) -> Iterator[bytes]:
    """In COPY's binary format, which gives the number of values and then each after its length."""
    yield len(values).to_bytes(2)
    for value in values:
        data = _INTEGER.pack(value) if isinstance(value, int) else value
        yield _INTEGER.pack(-1 if data is None else len(data))
        yield data or b""


class _Reading:
    def __init__(self, job: Job, folder: Path) -> None:
        self._job, self._folder = job, folder
        columns = _Columns(job)
        self._table = open_table(folder / "source", columns.matches, job.sheet, job.encoding)
        self._summary = Summary(columns.of(self._table.names))
        self._fields = [(place, it.field) for place, it in enumerate(self._columns) if it.field]
        self._schemas = {field: FieldSchema(job.schemas[field]) for _, field in self._fields}
        zone = ZoneInfo(job.time_zone)
        self._readers = {field: CellReader(job.schemas[field], zone) for _, field in self._fields}
        self._learn_notation()
        self._shapes: dict[tuple[object, ...], int] = {}
        self._used_names: set[str] = set()

    @property
    def _columns(self) -> list[BatchColumn]:
        return self._summary.columns

    def write(self, rows: IO[bytes]) -> Summary:
        summary = self._summary
        rows.write(_COPY_START)
        for record, following in _with_next(self._records()):
            if not following and summary.rows and self._is_totals(record):
                record = record._replace(fault=_TOTALS)
            summary.rows += 1
            if summary.rows > limits.BATCH_ROWS:
                raise TooLarge(f"A batch may have {limits.BATCH_ROWS:,} rows. Split the file.")
            rows.writelines(self._copied(record))
        rows.write(_COPY_END)
        if not summary.rows:
            raise InvalidInput("The file has no rows under its header.")
        named = zip(self._columns, self._table.names, strict=False)
        summary.columns = [it for it, name in named if name or it.name in self._used_names]
        return summary

    def _records(self) -> Iterator[Record]:
        """Without a table's empty rows. In JSON every object is a row, even one with no value."""
        for record in self._table.records():
            if self._table.is_json or record.fault or not all(map(is_blank, record.cells)):
                yield record

    def _is_totals(self, record: Record) -> bool:
        return not self._table.is_json and is_totals(record.cells)

    def _is_empty(self, cell: object) -> bool:
        return cell is None if self._table.is_json else is_blank(cell)

    def _learn_notation(self) -> None:
        """A column is written as its clear cells show, or else as the other fields' columns are."""
        marks, orders = dict[CellReader, set[str]](), dict[CellReader, set[str]]()
        for place, field in self._fields:
            reader = self._readers[field]
            if reader.takes_numbers:
                stated = self._job.decimal
                marks[reader] = {stated} if stated else decimal_marks(self._texts(place))
            elif reader.takes_dates:
                orders[reader] = date_orders(self._texts(place))
        for reader, own in marks.items():
            shown = own or set[str]().union(*marks.values())
            reader.decimal = _only(shown)
            reader.assumes_point = self._table.assumes_point and not shown
        for reader, own in orders.items():
            reader.date_order = _only(own or set[str]().union(*orders.values()))

    def _texts(self, place: int) -> Iterator[str]:
        cells = (cell for each in self._table.records() for cell in each.cells[place : place + 1])
        return (cell.strip() for cell in cells if isinstance(cell, str))

    def _copied(self, record: Record) -> Iterator[bytes]:
        input, faults = self._input(record)
        extra = {
            column.name: as_json(cell)
            for column, cell in zip(self._columns, record.cells, strict=False)
            if not (column.field or self._is_empty(cell))
        }
        self._used_names.update(extra)
        if len(cells := wire.encode({"input": input, "extra": extra})) > limits.TASK_BYTES:
            cells, faults = b"{}", [f"a row may have {limits.TASK_BYTES:,} bytes."]
        self._summary.largest_row_bytes = max(self._summary.largest_row_bytes, len(cells))
        start = (self._job.batch_id.encode(), record.number)
        if not faults:
            shape = self._shape(record.number, input)
            digest = sha256(json.encode(input, order="sorted")).digest()[:_DIGEST_BYTES]
            return _copy_row(*start, b"pending", shape, digest, cells, None)
        error = wire.encode(Problem(InvalidInput.code, self._note_fault(record, faults)))
        return _copy_row(*start, b"invalid", None, None, cells, error)

    def _input(self, record: Record) -> tuple[dict[str, Any], list[str]]:
        input, faults, width = {}, [record.fault] if record.fault else [], len(self._columns)
        if not all(map(is_blank, record.cells[width:])):
            faults.append(
                f"it has more cells than the header's {width}. Name every column, and put "
                "quotes around a cell that holds the delimiter."
            )
        for place, field in self._fields:
            if place < len(record.cells) and not self._is_empty(cell := record.cells[place]):
                try:
                    input[field] = self._value(field, cell)
                except BadCell as fault:
                    input[field] = as_json(cell)
                    faults.append(f"{self._columns[place].name}: {fault}")
        return input, faults

    def _value(self, field: str, cell: object) -> object:
        value = self._readers[field].read(cell)
        if value is not None and (misfit := first_misfit([(self._schemas[field], value)])):
            raise BadCell(f"{(misfit.fault or 'it is too large or too deep').rstrip('.')}.")
        if field in self._job.shared and (fault := address_fault(field, value)):
            raise BadCell(fault)
        return value

    def _note_fault(self, record: Record, faults: list[str]) -> str:
        self._summary.bad_rows += 1
        detail = (f"(line {record.line}) " if record.line else "") + " ".join(faults[:3])
        if len(self._summary.faults) < limits.BAD_ROWS_NAMED:
            self._summary.faults[record.number] = detail
        return detail

    def _shape(self, number: int, input: dict[str, Any]) -> int:
        """Past the limit of shapes, a row is estimated like the first."""
        lists = (input.get(name) for name in self._job.counted)
        key = (*input, *(len(each) for each in lists if isinstance(each, list)))
        if key not in self._shapes and len(self._shapes) < limits.BATCH_SHAPES:
            self._shapes[key] = len(self._shapes)
            self._summary.shapes.append(Shape())
            (self._folder / f"sample-{self._shapes[key]}").write_bytes(wire.encode(input))
        shape = self._summary.shapes[index := self._shapes.get(key, 0)]
        shape.rows += 1
        if len(shape.first_numbers) < limits.BAD_ROWS_NAMED:
            shape.first_numbers.append(number)
        return index


def _read(folder: Path) -> Summary:
    job = wire.load((folder / "job").read_bytes(), Job)
    try:
        with (folder / "rows").open("wb") as rows:
            return _Reading(job, folder).write(rows)
    except (PieceworkError, OSError):
        raise
    except MemoryError:
        raise TooLarge("The file takes too much memory to read. Split it.") from None
    except Exception as fault:
        # A damaged workbook can make its library raise anything.
        cause = quoted(str(fault) or type(fault).__name__)
        raise InvalidInput(f"The file is damaged ({cause}). Save it again.") from None


def _main(folder: Path) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_CPU, (limits.BATCH_READ_SECONDS,) * 2)
    if sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_DATA, (limits.BATCH_READ_BYTES,) * 2)
    resource.setrlimit(resource.RLIMIT_FSIZE, (limits.BATCH_READ_BYTES,) * 2)
    try:
        (folder / "summary").write_bytes(wire.encode(_read(folder)))
    except PieceworkError as refusal:
        (folder / "refusal").write_bytes(wire.encode(Problem(refusal.code, refusal.detail)))


if __name__ == "__main__":
    _main(Path(sys.argv[1]))

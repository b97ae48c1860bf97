"""Opens a file in CSV, JSON Lines or xlsx as a table: its columns' names, and its rows."""

import csv
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import webencodings

from piecework.server.batches.cells import Padded, Unreadable, is_blank
from piecework_schemas import limits
from piecework_schemas.documents.reader import unfenced
from piecework_schemas.errors import InvalidInput, TooLarge, choose_one_of, quoted
from piecework_schemas.text import NotText, decode

_DELIMITERS = ",;\t|"
#: For a file of one column, in which a spreadsheet quotes only its own locale's delimiter.
_NO_DELIMITER = "\0"
_SEP_LINE = re.compile(r'"?sep=(.)"?[,;\t]*\n', re.IGNORECASE)
_LINE = re.compile(r".+\n?|\n")
_JSON_START = re.compile(r'\s*(\[\s*)?\{\s*["}]')
_HEADER_WITHIN_ROWS = 50
_TABLE_ROWS = 3
_ZEROS = re.compile("0{2,40}")
#: Sheets compress about tenfold. Past this ratio, only a small archive is unpacked.
_MOST_COMPRESSION = 200
_SMALL_ARCHIVE_BYTES = 32 * limits.MIB
_SAVE_AS = "Save it as xlsx or CSV."
_NOT_CALCULATED = "its formula has no saved value. Open the workbook, and save it again."

#: Whether a column of this name would give a field.
Matcher = Callable[[str], bool]


class Record(NamedTuple):
    #: As a spreadsheet numbers it: a title and empty rows count, and a quoted line break does not.
    number: int
    cells: Sequence[object]
    #: Where it starts in a text file, if that is not its number.
    line: int | None = None
    fault: str | None = None


class Table(NamedTuple):
    names: list[str]
    #: Each call starts again at the first row under the header.
    records: Callable[[], Iterator[Record]]
    #: Whether `1.234` is a fraction by default. A spreadsheet that has a decimal comma writes
    #: thousands so, but it puts no commas between its cells.
    assumes_point: bool = False
    #: JSON has no row of totals, and can tell an empty text from an empty cell.
    is_json: bool = False


class _Header(NamedTuple):
    matches: int
    names: list[str]
    number: int


def open_table(path: Path, matches: Matcher, sheet: str | None, encoding: str | None) -> Table:
    with path.open("rb") as file:
        start = file.read(4)
    if start == b"PK\3\4":
        return _workbook(path, matches, sheet)
    if start == b"\xd0\xcf\x11\xe0":
        raise InvalidInput(f"This is an old xls workbook, or one with a password. {_SAVE_AS}")
    text = _text(path, encoding)
    if found := _JSON_START.match(text):
        return _objects(partial(_json_items if found[1] else _json_lines, text), matches)
    return _delimited(text, matches)


def _text(path: Path, encoding: str | None) -> str:
    """Its lines end in a line feed, however they ended in the file."""
    if encoding and not webencodings.lookup(encoding):
        raise InvalidInput(f'{quoted(encoding)} is not an encoding, like "windows-1252".')
    try:
        text = unfenced(decode(path.read_bytes(), encoding).lstrip("\ufeff"))
    except NotText as fault:
        raise InvalidInput(
            f'{fault} Save the file as "CSV UTF-8" or xlsx, or name its encoding, as in: '
            "--encoding windows-1252"
        ) from None
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def _header(records: Iterable[Record], matches: Matcher) -> _Header:
    """The first row that names a field, unless that is a title. What is above it is left out.

    A title may name a field too, but so may a row's values, and those must never be taken for the
    header. So a later row counts only where a wider table, or one that is set apart, begins.
    """
    first = islice(records, _HEADER_WITHIN_ROWS)
    rows = [["" if it is None else str(it).strip() for it in record.cells] for record in first]
    best = _Header(0, [], 0)
    for index, names in enumerate(rows):
        found = _Header(sum(map(matches, set(filter(None, names)))), names, index + 1)
        if not best.matches:
            is_better = bool(found.matches) or not any(best.names)
        elif _width(best.names) < 2 <= _width(names):
            is_better = found.matches >= best.matches and _is_table(rows[index:])
        else:
            begins = _width(names) > _width(best.names) or not any(rows[index - 1])
            is_better = found.matches > best.matches and begins
        best = found if is_better else best
    return best


def _is_table(rows: list[list[str]]) -> bool:
    """Rather than one column of texts, of which some hold the delimiter."""
    filled = list(filter(any, rows))
    return len(filled) > 1 and all(len(row) > 1 for row in filled[:_TABLE_ROWS])


def _width(names: list[str]) -> int:
    """Up to the last cell that is filled."""
    return max((place for place, name in enumerate(names, 1) if name), default=0)


def _under(header: _Header, records: Callable[[], Iterator[Record]]) -> Iterator[Record]:
    return (record for record in records() if record.number > header.number)


def _delimited(text: str, matches: Matcher) -> Table:
    """The delimiter is the one by which the header names the most fields."""
    csv.field_size_limit(limits.FILE_BYTES)
    stated = _SEP_LINE.match(text)
    tables = []
    for delimiter in stated[1] if stated else _NO_DELIMITER + _DELIMITERS:
        records = partial(_csv_records, text, stated.end() if stated else 0, delimiter)
        header = _header(records(skips_spaces=True), matches)
        tables.append((header, delimiter, records))
    header, delimiter, records = max(tables, key=lambda it: (it[0].matches, len(it[0].names)))
    written = next(islice(records(skips_spaces=False), max(0, header.number - 1), None), None)
    is_spaced = bool(written and any(str(cell).startswith(" ") for cell in written.cells[1:]))
    records = partial(records, skips_spaces=is_spaced)
    return Table(header.names, partial(_under, header, records), assumes_point=delimiter == ",")


def _csv_records(text: str, start: int, delimiter: str, *, skips_spaces: bool) -> Iterator[Record]:
    lines = (found[0] for found in _LINE.finditer(text, start))
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=skips_spaces, strict=True)
    number = 0
    while True:
        number, line = number + 1, reader.line_num + 1 + bool(start)
        try:
            yield Record(number, next(reader), None if line == number else line)
        except StopIteration:
            return
        except csv.Error:
            cause = 'a quoted cell does not end at its closing quote. Inside one, write " as "".'
            yield Record(number, (), None if line == number else line, cause)


def _json_lines(text: str) -> Iterator[tuple[int, object]]:
    for number, found in enumerate(_LINE.finditer(text), 1):
        if not (line := found[0]).isspace():
            yield number, _json_value(line)


def _json_items(text: str) -> Iterator[tuple[int, object]]:
    if not isinstance(items := _json_value(text), list):
        raise InvalidInput(f"The file starts as a JSON list, but {items}")
    return enumerate(items, 1)


def _json_value(text: str) -> object:
    try:
        return msgspec.json.decode(text)
    except (msgspec.MsgspecError, RecursionError) as fault:
        return ValueError(f"this is not JSON ({fault}). Write one whole object on each line.")


def _objects(values: Callable[[], Iterator[tuple[int, object]]], matches: Matcher) -> Table:
    """The columns are the keys of all the objects. Those under `input` count too, as in a task."""

    def entries(value: dict[str, Any]) -> dict[str, Any]:
        if isinstance(value.get("input"), dict) and not matches("input"):
            return value.pop("input") | value  # type: ignore[no-any-return]
        return value

    def records() -> Iterator[Record]:
        for number, value in values():
            if isinstance(value, dict):
                yield Record(number, list(map(entries(value).get, names)))
            else:
                cause = value if isinstance(value, ValueError) else "this is not a JSON object."
                yield Record(number, (), fault=str(cause))

    names: dict[str, None] = {}
    for _, value in values():
        if isinstance(value, dict) and len(names) <= limits.BATCH_COLUMNS:
            names |= dict.fromkeys(entries(value))
    return Table(list(names), records, assumes_point=True, is_json=True)


def _workbook(path: Path, matches: Matcher, name: str | None) -> Table:
    _require_workbook(path)
    book = _load(path, values=True)
    titles = [each.title for each in book.worksheets if name or each.sheet_state == "visible"]
    if name and name not in titles:
        raise InvalidInput(f"The workbook has no sheet {quoted(name)}.{choose_one_of(titles)}")
    sheets = {title: partial(_sheet_records, path, book[title]) for title in titles}
    headers = {title: _header(sheets[title](), matches) for title in ([name] if name else titles)}
    if len(fitting := [title for title, header in headers.items() if header.matches]) > 1:
        raise InvalidInput(f"Several sheets fit. Name one with --sheet.{choose_one_of(fitting)}")
    title = max(headers, key=lambda title: headers[title].matches)
    return Table(headers[title].names, partial(_under, headers[title], sheets[title]))


def _require_workbook(path: Path) -> None:
    """An archive's members cannot be unpacked past the sizes that it declares."""
    with zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
        if not any(name.startswith("xl/workbook.xml") for name in archive.namelist()):
            raise InvalidInput(f"This archive is not an xlsx workbook. {_SAVE_AS}")
    plausible = max(_SMALL_ARCHIVE_BYTES, _MOST_COMPRESSION * path.stat().st_size)
    if size > (most := min(plausible, limits.WORKBOOK_BYTES)):
        raise TooLarge(f"This workbook unpacks to more than {most:,} bytes. Save it as CSV.")


def _load(path: Path, *, values: bool) -> Any:
    import openpyxl

    return openpyxl.load_workbook(
        path.open("rb"), read_only=True, data_only=values, keep_links=False
    )


def _sheet_records(path: Path, sheet: Any) -> Iterator[Record]:
    formulas = _Formulas(path, sheet.title)
    for number, cells in _numbered(sheet):
        yield Record(number, [_cell_value(cell, formulas) for cell in cells])


def _numbered(sheet: Any) -> Iterator[tuple[int, Any]]:
    # Some programs declare a wrong size, and openpyxl would leave out the rest.
    sheet.reset_dimensions()
    return enumerate(sheet.iter_rows(), 1)


class _Formulas:
    """A second reading of a sheet. Only it can tell an uncalculated formula from an empty cell."""

    def __init__(self, path: Path, title: str) -> None:
        self._rows = (row for book in [path] for row in _numbered(_load(book, values=False)[title]))
        self._number = 0
        self._cells: Sequence[Any] = ()

    def has(self, row: int, column: int) -> bool:
        while self._number < row:
            self._number, self._cells = next(self._rows)
        return bool(self._cells[column - 1].data_type == "f")


def _cell_value(cell: Any, formulas: _Formulas) -> object:
    if is_blank(value := cell.value):
        # A cell that the file does not have at all has no position.
        with suppress(AttributeError):
            if cell.data_type == "n" and formulas.has(cell.row, cell.column):
                return Unreadable("", _NOT_CALCULATED)
        return None
    if cell.data_type == "e":
        return Unreadable(value, f"its formula gave the error {quoted(value)}.")
    if type(value) is int and _ZEROS.fullmatch(cell.number_format):
        return Padded(value, str(value).zfill(len(cell.number_format)))
    # openpyxl leaves Excel's escape for a carriage return in the text.
    return re.sub("_x000D_\n?", "\n", value) if isinstance(value, str) else value

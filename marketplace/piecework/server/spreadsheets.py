"""Writes tables as CSV and xlsx, a piece at a time, guarded against formula injection.

No user's text can become a formula, a number or a date in a spreadsheet.
"""

import asyncio
import csv
import io
import re
import zipfile
from codecs import BOM_UTF8
from collections.abc import AsyncIterator, Iterable, Sequence
from xml.sax.saxutils import escape

from piecework_schemas import wire

Cell = str | int | float | None
_Rows = Sequence[Sequence[Cell]]

_MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
#: Text that does not begin with a letter, and words that a spreadsheet converts to values.
_CONVERTIBLE = re.compile(rf"[\W\d]|(true|false)\s*$|({_MONTHS})[a-z]*[ ./-]*\d", re.IGNORECASE)
#: Where the list separator is a semicolon, a spreadsheet begins a new cell after each.
_INNER_FORMULA = re.compile(r'([;\t\r\n])(?=[\s"]*[-+=@])')
#: A spreadsheet rounds a longer number, and cuts a longer text.
_EXACT_BELOW = 10**15
_CELL_CHARS = 32_767
#: What XML cannot hold, and what would be read as the escape that xlsx has for it.
_ESCAPED = re.compile("[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")

_SCHEMAS = "http://schemas.openxmlformats.org"
_MAIN = f'xmlns="{_SCHEMAS}/spreadsheetml/2006/main"'
_RELATIONS = f"{_SCHEMAS}/officeDocument/2006/relationships"
_TYPE = "application/vnd.openxmlformats-officedocument.spreadsheetml"
_RELATION = (
    f'<Relationships xmlns="{_SCHEMAS}/package/2006/relationships">'
    f'<Relationship Id="r1" Type="{_RELATIONS}/{{}}" Target="{{}}"/></Relationships>'
)
_PARTS = {
    "[Content_Types].xml": f'<Types xmlns="{_SCHEMAS}/package/2006/content-types">'
    '<Default Extension="rels" '
    'ContentType="application/vnd.openxmlformats-package.relationships+xml"/>'
    f'<Override PartName="/xl/workbook.xml" ContentType="{_TYPE}.sheet.main+xml"/>'
    f'<Override PartName="/xl/sheet.xml" ContentType="{_TYPE}.worksheet+xml"/></Types>',
    "_rels/.rels": _RELATION.format("officeDocument", "xl/workbook.xml"),
    "xl/_rels/workbook.xml.rels": _RELATION.format("worksheet", "sheet.xml"),
    "xl/workbook.xml": f'<workbook {_MAIN} xmlns:r="{_RELATIONS}">'
    '<sheets><sheet name="Results" sheetId="1" r:id="r1"/></sheets></workbook>',
}


def as_text(text: str | None) -> str:
    """A user's text, for a cell of a CSV file."""
    if not text:
        return ""
    if _INNER_FORMULA.search(text):
        text = _INNER_FORMULA.sub(r"\1'", text)
    return f"'{text}" if _CONVERTIBLE.match(text) else text


def as_json_text(value: object) -> str:
    """A list or an object, for a cell. An escaped semicolon cannot begin a formula, and unlike the
    apostrophe that `as_text` adds, it leaves the value as it was."""
    return wire.encode(value).decode().replace(";", r"\u003b")


def csv_lines(rows: Iterable[Iterable[object]]) -> str:
    csv.writer(written := io.StringIO()).writerows(rows)
    return written.getvalue()


def csv_header(names: Iterable[str]) -> bytes:
    # Without the byte order mark, Excel reads UTF-8 as the system's code page.
    return BOM_UTF8 + csv_lines([map(as_text, names)]).encode()


async def csv_pieces(header: Sequence[str], pages: AsyncIterator[_Rows]) -> AsyncIterator[bytes]:
    yield csv_header(header)
    async for rows in pages:
        yield (await asyncio.to_thread(csv_lines, (map(_csv_cell, row) for row in rows))).encode()


def _csv_cell(cell: Cell) -> object:
    return as_text(str(cell)) if _is_text(cell) else cell


def _is_text(cell: Cell) -> bool:
    is_long = type(cell) is int and abs(cell) >= _EXACT_BELOW
    return is_long or isinstance(cell, str)


class ZipPipe(io.RawIOBase):
    """Collects what a `ZipFile` writes until it is taken, so that an archive can be streamed."""

    def __init__(self) -> None:
        self._pieces: list[bytes] = []

    def write(self, piece: bytes) -> int:  # type: ignore[override]
        self._pieces.append(bytes(piece))
        return len(piece)

    def take(self) -> bytes:
        pieces, self._pieces = self._pieces, []
        return b"".join(pieces)


async def xlsx_pieces(header: Sequence[str], pages: AsyncIterator[_Rows]) -> AsyncIterator[bytes]:
    """openpyxl can write a workbook only whole, and would send nothing until it had."""
    with zipfile.ZipFile(pipe := ZipPipe(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in _PARTS.items():
            archive.writestr(name, content)
        with archive.open("xl/sheet.xml", "w") as sheet:
            sheet.write(f"<worksheet {_MAIN}><sheetData>".encode() + _xml_rows([header]))
            async for rows in pages:
                await asyncio.to_thread(sheet.write, await asyncio.to_thread(_xml_rows, rows))
                yield pipe.take()
            sheet.write(b"</sheetData></worksheet>")
    yield pipe.take()


def _xml_rows(rows: _Rows) -> bytes:
    return "".join(f"<row>{''.join(map(_xml_cell, row))}</row>" for row in rows).encode()


def _xml_cell(cell: Cell) -> str:
    if cell is None:
        return "<c/>"
    if isinstance(cell, bool):
        return f'<c t="b"><v>{int(cell)}</v></c>'
    if not _is_text(cell):
        return f"<c><v>{cell}</v></c>"
    text = text if len(text := str(cell)) <= _CELL_CHARS else f"{text[: _CELL_CHARS - 1]}…"
    text = _ESCAPED.sub(lambda found: f"_x{ord(found[0]):04X}_", escape(text))
    return f'<c t="inlineStr"><is><t xml:space="preserve">{text}</t></is></c>'

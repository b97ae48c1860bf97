"""Renders a report as HTML and as an A4 PDF. Every value is escaped, so text stays text."""

import threading
from collections.abc import Iterator
from datetime import date
from functools import cache
from io import BytesIO
from typing import Any

from jinja2 import Environment, PackageLoader, Template
from reportlab.lib.colors import HexColor
from reportlab.lib.pagesizes import A4
from reportlab.pdfgen.canvas import Canvas
from reportlab.platypus import (
    BaseDocTemplate,
    CondPageBreak,
    Flowable,
    Frame,
    HRFlowable,
    KeepTogether,
    PageTemplate,
    Spacer,
    Table,
)

from piecework.examples.competitor_report.shared_types import Section
from piecework.examples.text import clipped
from piecework.pdf_text import Style, Text

_MARGIN_POINTS = 56
_WIDTH_POINTS = A4[0] - 2 * _MARGIN_POINTS
#: A section that would begin lower than this begins on the next page.
_LEAST_ROOM_POINTS = 130
_SHORT_TABLE_ROWS = 16
_INK, _FAINT, _ACCENT, _TINT, _RULE = "#1c2733", "#5b6875", "#0f6b78", "#e7f1f2", "#d9e0e5"
_TITLE, _HEADING = Style(21, _INK, is_bold=True), Style(13, _ACCENT, is_bold=True)
_BODY, _DATE = Style(10, _INK), Style(10, _FAINT)
_CELL, _COLUMN = Style(9, _INK), Style(9, _INK, is_bold=True)

#: ReportLab's fonts belong to the whole process, and each call runs in a thread.
_ONE_AT_A_TIME = threading.Lock()


def as_html(title: str, day: date, sections: list[Section]) -> bytes:
    return _template().render(title=title, day=day, sections=sections).encode()


@cache
def _template() -> Template:
    loader = PackageLoader("piecework.examples", "competitor_report")
    environment = Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    return environment.get_template("report.html")


def as_pdf(title: str, day: date, sections: list[Section]) -> bytes:
    height = A4[1] - 2 * _MARGIN_POINTS
    frame = Frame(_MARGIN_POINTS, _MARGIN_POINTS, _WIDTH_POINTS, height, 0, 0, 0, 0)
    page = PageTemplate(frames=[frame], onPage=_number_page)
    document = BaseDocTemplate(pdf := BytesIO(), pagesize=A4, pageTemplates=[page], title=title)
    with _ONE_AT_A_TIME:
        document.build([*_head(title, day), *(part for each in sections for part in _block(each))])
    return pdf.getvalue()


def _head(title: str, day: date) -> list[Flowable]:
    rule = HRFlowable(width="100%", thickness=2, color=HexColor(_ACCENT), spaceBefore=8)
    return [Text(title, _TITLE), Text(f"{day.day} {day:%B %Y}", _DATE), rule]


def _block(section: Section) -> list[Flowable]:
    """A short table is not broken over two pages."""
    parts = list(_parts(section))
    if 0 < len(section.table) <= _SHORT_TABLE_ROWS:
        return [KeepTogether(parts)]
    return [CondPageBreak(_LEAST_ROOM_POINTS), *parts]


def _parts(section: Section) -> Iterator[Flowable]:
    yield from (Spacer(0, 16), Text(clipped(section.heading), _HEADING), Spacer(0, 4))
    for paragraph in section.paragraphs:
        yield from (Text(paragraph, _BODY), Spacer(0, 6))
    if section.points:
        yield _points(section.points)
    if section.bars:
        yield _bars(section)
    if section.table:
        yield _table(section.table)


def _points(points: list[str]) -> Table:
    rows = [[Text("•", Style(10, _ACCENT)), Text(point, _BODY)] for point in points]
    style = [("VALIGN", (0, 0), (-1, -1), "TOP"), *_padding(0, 1.5)]
    return Table(rows, [12, _WIDTH_POINTS - 12], style=style, splitInRow=1)


def _bars(section: Section) -> Table:
    label, bar, caption = (share * _WIDTH_POINTS for share in (0.22, 0.5, 0.28))
    rows = [
        [
            Text(clipped(each.label), _BODY),
            _Bar(section.share(each) * (bar - 12)),
            Text(clipped(each.caption), _BODY),
        ]
        for each in section.bars
    ]
    style = [("VALIGN", (0, 0), (-1, -1), "MIDDLE"), *_padding(0, 3)]
    return Table(rows, [label, bar, caption], style=style)


class _Bar(Flowable):
    def __init__(self, points: float) -> None:
        super().__init__()
        self.width, self.height = points, 12

    def draw(self) -> None:
        self.canv.setFillColor(HexColor(_ACCENT))
        self.canv.rect(0, 0, self.width, self.height, stroke=0, fill=1)


def _table(table: list[list[str]]) -> Table:
    names = [Text(clipped(cell, 60), _COLUMN) for cell in table[0]]
    rows = [[Text(cell, _CELL) for cell in row] for row in table[1:]]
    style: list[Any] = [
        ("VALIGN", (0, 0), (-1, -1), "TOP"),
        ("BACKGROUND", (0, 0), (-1, 0), HexColor(_TINT)),
        ("LINEBELOW", (0, 0), (-1, -1), 0.5, HexColor(_RULE)),
        *_padding(6, 3),
    ]
    return Table([names, *rows], _widths(table), style=style, repeatRows=1, splitInRow=1)


def _widths(table: list[list[str]]) -> list[float]:
    """Each column's share follows its longest line, within bounds."""
    columns = ("\n".join(column).split("\n") for column in zip(*table, strict=True))
    weights = [min(max(12, *map(len, lines)), 40) + 3 for lines in columns]
    return [_WIDTH_POINTS * weight / sum(weights) for weight in weights]


def _padding(beside: float, above: float) -> list[Any]:
    sides = {"LEFT": beside, "RIGHT": beside, "TOP": above, "BOTTOM": above}
    return [(f"{side}PADDING", (0, 0), (-1, -1), points) for side, points in sides.items()]


def _number_page(canvas: Canvas, _: BaseDocTemplate) -> None:
    canvas.setFont("Helvetica", 8)
    canvas.setFillColor(HexColor(_FAINT))
    canvas.drawCentredString(A4[0] / 2, _MARGIN_POINTS / 2, str(canvas.getPageNumber()))

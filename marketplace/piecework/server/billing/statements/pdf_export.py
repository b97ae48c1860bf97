"""Statements and receipts as PDFs. This is imported lazily, because it loads reportlab."""

import io
import threading
from collections.abc import Iterator, Sequence
from datetime import UTC
from typing import Any
from zoneinfo import ZoneInfo

from reportlab.lib import colors
from reportlab.lib.pagesizes import A4
from reportlab.lib.styles import ParagraphStyle
from reportlab.pdfgen.canvas import Canvas
from reportlab.platypus import Flowable, LongTable, Paragraph, SimpleDocTemplate

from piecework.pdf_text import FONT, Style, Text
from piecework_schemas.money import Money, in_words
from piecework_schemas.statements import Line, Party, Statement, Subtotal, Use, title_of
from piecework_schemas.topups import TopUpReceipt

_MARGIN_POINTS = 42
#: The page, less its margins and its frame's padding.
_WIDTH_POINTS = A4[0] - 2 * _MARGIN_POINTS - 12
_BODY = Style(8, "#000000")
#: Longer text is cut short, so that a row always fits on a page.
_MOST_CHARS = 240
_ADDRESS_LINES = 10
_BOLD = f"{FONT}-Bold"
_TITLE = ParagraphStyle("title", fontName=_BOLD, fontSize=18, leading=22, spaceAfter=8)
_HEADING = ParagraphStyle("heading", fontName=_BOLD, fontSize=11, spaceBefore=18, spaceAfter=6)
#: reportlab keeps its fonts in globals.
_rendering = threading.Lock()


def render(statement: Statement, lines: Sequence[Line]) -> bytes:
    title = f"{statement.book.capitalize()} statement for {statement.month}"
    footer = f"{statement.account}, {statement.book}, {_status(statement)}"
    return _document(title, footer, _parts(statement, lines))


def render_receipt(receipt: TopUpReceipt) -> bytes:
    title = f"Receipt number {receipt.number}"
    return _document(
        title, f"{receipt.account}, receipt number {receipt.number}", _receipt_parts(receipt)
    )


def _document(title: str, footer: str, body: Iterator[Flowable]) -> bytes:
    def add_footer(canvas: Canvas, _: object) -> None:
        canvas.setFont(FONT, _BODY.points)
        canvas.drawString(_MARGIN_POINTS + 6, 24, footer)
        canvas.drawRightString(A4[0] - _MARGIN_POINTS - 6, 24, f"Page {canvas.getPageNumber()}")

    sides = ("leftMargin", "rightMargin", "topMargin", "bottomMargin")
    margins: dict[str, Any] = dict.fromkeys(sides, _MARGIN_POINTS)
    page = SimpleDocTemplate(written := io.BytesIO(), title=title, invariant=True, **margins)
    with _rendering:
        parts = [Paragraph(title, _TITLE), *body]
        page.build(parts, onFirstPage=add_footer, onLaterPages=add_footer)
    return written.getvalue()


def _text(text: str) -> Text:
    line = " ".join(text.split())
    return Text(line if len(line) <= _MOST_CHARS else f"{line[: _MOST_CHARS - 1]}…", _BODY)


def _status(statement: Statement) -> str:
    return f"number {statement.number}" if statement.closed_at else "draft"


def _parts(statement: Statement, lines: Sequence[Line]) -> Iterator[Flowable]:
    zone = ZoneInfo(statement.time_zone)
    yield from map(_text, _facts(statement, zone))
    if statement.issuer and statement.customer:
        yield _parties(statement.issuer, statement.customer)
    yield Paragraph("Balance", _HEADING)
    yield _balance(statement)
    if statement.subtotals:
        yield Paragraph("By agent and plan", _HEADING)
        yield _subtotals(statement.subtotals)
    for facet, uses in statement.usage.items():
        if uses:
            yield Paragraph(f"Paid steps by {facet}", _HEADING)
            yield _uses(facet, uses)
    if lines:
        yield Paragraph("Entries", _HEADING)
        if len(lines) < statement.entries:
            yield _text(f"The first {len(lines):,} of {statement.entries:,}. The CSV has them all.")
        yield _lines(lines, zone)


def _receipt_parts(receipt: TopUpReceipt) -> Iterator[Flowable]:
    amount = in_words(receipt.amount, receipt.currency)
    yield _text(f"Paid on {receipt.paid_at.astimezone(UTC):%Y-%m-%d at %H:%M} UTC, through Stripe.")
    if receipt.sandbox:
        yield _text("This was a test payment. No real money was paid.")
    yield _parties(receipt.issuer, receipt.customer)
    yield Paragraph("Payment", _HEADING)
    what = (
        f"Prepaid balance for the account {receipt.account}",
        f"Top-up {receipt.topup}, payment {receipt.payment}",
    )
    rows = [("Description", "Amount"), (list(map(_text, what)), amount), ("Total paid", amount)]
    yield _with_total(_table(rows, (0.75, 0.25), first_number=1))


def _parties(issuer: Party, customer: Party) -> LongTable:
    rows = [("Issued by", "Issued to"), (_party(issuer), _party(customer))]
    table = _table(rows, (0.5, 0.5), first_number=2)
    table.spaceBefore = _HEADING.spaceBefore
    return table


def _party(party: Party) -> list[Text]:
    """An address's last lines are joined if it has very many, so that it fits on the page."""
    address = [line for line in (party.address or "").splitlines() if line.strip()]
    address[_ADDRESS_LINES:] = [", ".join(address[_ADDRESS_LINES:])]
    lines = (party.name, *address, party.tax_id and f"Tax ID: {party.tax_id}")
    return [Text(" ".join(line.split()), _BODY) for line in lines if line]


def _subtotals(subtotals: Sequence[Subtotal]) -> LongTable:
    rows = [
        (
            _text(each.agent or "All others"),
            _text(f"Plan {each.plan}" if each.plan else "Calls"),
            f"{each.quantity:,}",
            *map(str, (each.amount, each.refunded, each.net)),
        )
        for each in subtotals
    ]
    sums = (
        str(Money(sum(getattr(each, name) for each in subtotals)))
        for name in ("amount", "refunded", "net")
    )
    heading = ("Agent", "For", "Quantity", "Amount", "Refunded", "Net")
    shares = (0.27, 0.18, 0.1, 0.15, 0.15, 0.15)
    return _with_total(_table([heading, *rows, ("Total", "", "", *sums)], shares, first_number=2))


def _facts(statement: Statement, zone: ZoneInfo) -> Iterator[str]:
    starts_at, ends_at = statement.starts_at.astimezone(zone), statement.ends_at.astimezone(zone)
    yield f"Account {statement.account}, {_status(statement)}. Amounts in {statement.currency}."
    yield f"From {starts_at:%Y-%m-%d %H:%M} until {ends_at:%Y-%m-%d %H:%M}, {zone.key} time."
    if closed_at := statement.closed_at:
        yield f"Closed at {closed_at.astimezone(zone):%Y-%m-%d %H:%M}."
    else:
        yield "The month is not closed, so its figures may still change."
    if statement.late_entries:
        yield "An entry marked late is from a month that had closed when it was recorded."


def _balance(statement: Statement) -> LongTable:
    rows = [
        ("", "Entries", "Amount"),
        ("Opening balance", "", str(statement.opening_balance)),
        *((title_of(t.kind), f"{t.entries:,}", str(t.amount)) for t in statement.totals),
        ("Closing balance", f"{statement.entries:,}", str(statement.closing_balance)),
    ]
    return _with_total(_table(rows, (0.66, 0.14, 0.2), first_number=1))


def _with_total(table: LongTable) -> LongTable:
    table.setStyle([("FONTNAME", (0, -1), (-1, -1), _BOLD)])
    return table


def _uses(facet: str, uses: Sequence[Use]) -> LongTable:
    heading = (facet.capitalize(), "Steps", "Fees", "Cut", "Total")
    rows = [
        (
            _text(use.name or "All others"),
            f"{use.steps:,}",
            *map(str, (use.earned, use.cut, use.total)),
        )
        for use in uses
    ]
    return _table([heading, *rows], (0.42, 0.1, 0.16, 0.16, 0.16), first_number=1)


def _lines(lines: Sequence[Line], zone: ZoneInfo) -> LongTable:
    rows = [
        (
            f"{line.posted_at.astimezone(zone):%Y-%m-%d %H:%M:%S}"
            + ("\nlate" if line.late else ""),
            [_text(f"{line.kind} {line.reference}"), *map(_text, _purpose(line))],
            str(line.amount),
        )
        for line in lines
    ]
    return _table([("Time", "Entry", "Amount"), *rows], (0.18, 0.66, 0.16), first_number=2)


def _purpose(line: Line) -> Iterator[str]:
    if line.agent:
        yield f"{f'Plan {line.plan}' if line.plan else line.capability} by {line.agent}"
    if line.note:
        yield line.note


def _table(
    rows: Sequence[tuple[object, ...]], shares: Sequence[float], first_number: int
) -> LongTable:
    table = LongTable(rows, [share * _WIDTH_POINTS for share in shares], repeatRows=1)
    table.setStyle(
        [
            ("FONT", (0, 0), (-1, -1), FONT, _BODY.points, _BODY.line_points),
            ("FONTNAME", (0, 0), (-1, 0), _BOLD),
            ("VALIGN", (0, 0), (-1, -1), "TOP"),
            ("ALIGN", (first_number, 0), (-1, -1), "RIGHT"),
            ("LEFTPADDING", (0, 0), (0, -1), 0),
            ("RIGHTPADDING", (-1, 0), (-1, -1), 0),
            ("LINEBELOW", (0, 0), (-1, -1), 0.25, colors.lightgrey),
            ("LINEBELOW", (0, 0), (-1, 0), 0.5, colors.black),
        ]
    )
    return table

"""Printing statements, usage, itemised receipts and the revenue report."""

from collections.abc import Iterable, Sequence

import click
from msgspec.structs import asdict

from piecework.cli.buying.receipts import coloured
from piecework.cli.output import one_line, print_details, print_table
from piecework_schemas.accuracy import checks_label
from piecework_schemas.labels import LabelUsage
from piecework_schemas.statements import (
    Line,
    Receipt,
    ReceiptStep,
    RevenueReport,
    Statement,
    Usage,
    Use,
    title_of,
)


def print_statement(statement: Statement) -> None:
    standing = f"number {statement.number}" if statement.closed_at else "draft"
    title = f"{statement.book.capitalize()} of {statement.account} for {statement.month}"
    _print_title(f"{title}, {standing}", statement.time_zone, statement.currency)
    for label, party in (("Issued by", statement.issuer), ("Issued to", statement.customer)):
        if party:
            parts = (party.name, *(party.address or "").splitlines(), party.tax_id)
            click.echo(one_line(f"{label} {', '.join(filter(None, parts))}"))
    rows = [
        ("Opening balance", None, statement.opening_balance),
        *((title_of(total.kind), total.entries, total.amount) for total in statement.totals),
        ("Closing balance", statement.entries, statement.closing_balance),
    ]
    print_table(("KIND", "ENTRIES", "AMOUNT"), rows, "")
    if statement.late_entries:
        click.echo(f"Entries from months that had already closed: {statement.late_entries:,}")
    if subtotals := [
        (s.agent or "All others", s.plan, s.quantity, s.amount, s.refunded, s.net)
        for s in statement.subtotals
    ]:
        click.echo()
        print_table(("AGENT", "PLAN", "QUANTITY", "AMOUNT", "REFUNDED", "NET"), subtotals, "")
    for facet, uses in statement.usage.items():
        if uses:
            click.echo()
            rows_of_use = [(_name(use), use.steps, use.earned, use.cut, use.total) for use in uses]
            print_table((facet.upper(), "STEPS", "FEES", "CUT", "TOTAL"), rows_of_use, "")


def print_lines(lines: Iterable[Line]) -> None:
    rows = [
        (e.posted_at, e.kind, e.reference, e.amount, e.task_id, e.agent, e.plan or e.note)
        for e in lines
    ]
    headings = ("POSTED", "KIND", "REFERENCE", "AMOUNT", "TASK", "LISTING", "NOTE")
    print_table(headings, rows, "No entries in these days.")


def print_usage(usage: Usage) -> None:
    title = f"{usage.book.capitalize()} of {usage.account}, {usage.first_day} to {usage.last_day}"
    _print_title(title, usage.time_zone, usage.currency)
    amounts = ("base", "overage", "total") if usage.book == "wallet" else ("total", "cut", "earned")

    def row(label: str, use: Use) -> Sequence[object]:
        return (label, use.steps, use.free_steps, *(getattr(use, name) for name in amounts))

    def label(use: Use) -> str:
        return str(use.day) if usage.by == "day" else f"{use.day or ''} {_name(use)}"

    rows = [row(label(use), use) for use in usage.rows if use.steps or use.free_steps]
    headings = [name.upper() for name in (usage.by, "paid steps", "free steps", *amounts)]
    other = " For what you earned, add --book earnings." if usage.book == "wallet" else ""
    empty = f"No steps in these days.{other}"
    print_table(headings, rows and [*rows, row("In all", usage.total)], empty)


def print_label_usage(usage: LabelUsage) -> None:
    title = f"Spending by {usage.key}, {usage.first_day} to {usage.last_day}"
    _print_title(title, usage.time_zone, usage.currency)
    named = [(use.value, use) for use in sorted(usage.items, key=lambda use: -use.net)]
    if usage.unlabelled.steps or usage.unlabelled.net:
        named.append(("Without this label", usage.unlabelled))
    rows = [
        (name, use.steps, use.charged, use.refunded, use.compensation, use.net)
        for name, use in named and [*named, ("In all", usage.total)]
    ]
    headings = ("VALUE", "STEPS", "CHARGED", "REFUNDED", "COMPENSATION", "NET")
    print_table(headings, rows, "No steps in these days.")


def print_itemised(receipt: Receipt) -> None:
    click.echo(
        f"{click.style('Receipt', bold=True)} for {receipt.task_id}: {coloured(receipt.status)}"
    )
    for step in receipt.steps:
        _print_step(step)
    totals = {
        "Total": receipt.total,
        "Compensation": receipt.compensation or None,
        "Refunded": receipt.refunded or None,
        "Net": f"{receipt.net} {receipt.currency}",
    }
    print_details(totals, indent="  ")


def print_revenue(report: RevenueReport) -> None:
    title = f"The marketplace, {report.first_day} to {report.last_day}"
    _print_title(title, report.time_zone, report.currency)
    print_details({_words(name): amount for name, amount in asdict(report.total).items()})
    click.echo()
    closing = asdict(report.closing)
    rows = [(_words(name), then, closing[name]) for name, then in asdict(report.opening).items()]
    print_table(("BALANCES", "OPENING", "CLOSING"), rows, "")


def _print_step(step: ReceiptStep) -> None:
    click.echo(f"  Step {one_line(step.name)} ({step.capability}): {coloured(step.status)}")
    meters = (f"{name} {count:,}" for name, count in step.meters.items())
    details = {
        "Agent": step.agent and f"{step.agent} {step.version}",
        "Used": [f"{step.seconds:.3f} s", f"tool calls {step.tool_calls}", *meters],
        "Checks": checks_label(step.checked_by),
        "Charge": f"base {step.base} + overage {step.overage} = {step.total}",
        "Waived": step.waived,
    }
    print_details(details, indent="    ")
    for refund in step.refunds:
        click.echo(f"    Refund of {refund.amount}: {one_line(refund.reason)}")
    for entry in step.entries:
        click.echo(f"    {entry.amount:>12}  {entry.kind} {entry.reference}")


def _print_title(title: str, time_zone: str, currency: str) -> None:
    click.echo(f"{click.style(one_line(title), bold=True)} ({time_zone}, {currency})")


def _name(use: Use) -> str:
    return use.name or "All others"


def _words(name: str) -> str:
    return name.replace("_", " ").capitalize()

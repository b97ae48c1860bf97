"""Printing a task's quote, output, receipt and trace."""

import json
import shlex
from collections.abc import Mapping
from textwrap import indent

import click

from piecework.cli.output import one_line, print_details, print_table, printable, shortened
from piecework_schemas import wire
from piecework_schemas.accuracy import checks_label
from piecework_schemas.quotes import Quote, QuotedStep
from piecework_schemas.requests import TaskRequest
from piecework_schemas.tasks import FINISHED, Question, Step, Task
from piecework_schemas.traces import AttemptRecord, Routing, Trace

_COLOURS = {"completed": "green", "verified": "green", "failed": "red"}


def print_quote(quote: Quote) -> None:
    """Print who would do each step, and what it is expected to cost and may cost."""
    click.echo(f"{click.style('Quote', bold=True)} {quote.id}")
    for step in quote.steps:
        _print_quoted_step(step)
    expected = f"{quote.expected} in about {quote.expected_seconds:.3f} s"
    details = {"Expected": expected, "Ceiling": quote.ceiling, "Expires": quote.expires_at}
    print_details(details, indent="  ")


def print_offer(quote: Quote) -> None:
    print_quote(quote)
    click.echo(f"\nTo run it: piecework quotes accept {one_line(quote.id)}")


def print_request(request: TaskRequest) -> None:
    """Print what was asked for and with which options, then the input."""
    terms = wire.load(wire.encode(request), dict)
    input = terms.pop("input", {})
    print_fields(terms)
    click.secho("input:", bold=True)
    print_fields(input, margin="  ")


def print_task(task: Task) -> None:
    """Print the output, then the receipt."""
    print_fields(task.output)
    if task.output:
        click.echo()
    print_receipt(task)


def print_fields(fields: Mapping[str, object], margin: str = "") -> None:
    for name, value in fields.items():
        click.echo(indent(click.style(f"{one_line(name)}:", bold=True) + _value(value), margin))


def print_receipt(task: Task) -> None:
    """Print who did each step, how each attempt ended, and what was charged."""
    click.echo(f"{click.style('Receipt', bold=True)} for {task.id}: {coloured(task.status)}")
    for step in task.steps:
        _print_step(step)
    print_details(
        {
            "Labels": [f"{key}={value}" for key, value in task.metadata.items()],
            "Error": task.error and f"{task.error.code}: {task.error.detail}",
            "Ceiling" if task.status in FINISHED else "Held": task.ceiling,
            "Compensation": task.charge.compensation or None,
            "Total": task.charge.total,
            "Refunded since": task.charge.refunded,
            "Input and output erased": task.erased_at,
        },
        indent="  ",
    )
    for question in task.questions:
        _print_question(task, question)


def coloured(status: str) -> str:
    return click.style(one_line(status), fg=_COLOURS.get(status, "yellow"))


def _print_quoted_step(step: QuotedStep) -> None:
    after = f", after {one_line(step.depends_on)}" if step.depends_on else ""
    runs = f", up to {step.runs} times" if step.runs > 1 else ""
    fallbacks = f", or else {one_line(step.fallbacks)}" if step.fallbacks else ""
    click.echo(f"  {_title(step)}{after}{runs}")
    click.echo(f"    {one_line(step.agent)} {one_line(step.version)}{fallbacks}")
    click.echo(f"    expected {step.expected}, at most {step.ceiling}")


def _print_step(step: Step) -> None:
    click.echo(f"  {_title(step)}: {coloured(step.status)}{_why_unsent(step)}")
    for attempt in step.attempts:
        detail = f" ({one_line(attempt.detail)})" if attempt.detail else ""
        outcome = f"{coloured(attempt.outcome)} in {attempt.seconds:.3f} s{detail}"
        click.echo(f"    {one_line(attempt.agent)}: {outcome}")
    if checks := checks_label(step.checked_by):
        click.echo(f"    {checks.lower()}")
    if step.score is not None:
        click.echo(f"    judged: {step.score} of 10")
    for flag in step.flags:
        click.echo(f"    flagged: {one_line(flag)}")
    if step.free_call:
        click.echo(f"    a free call worth {step.waived}, at the seller's expense")
    elif step.waived is not None:
        click.echo(f"    a subscription waives the base fee of {step.waived}")
    if charge := step.charge.total:
        usage = f"{step.seconds:.3f} s, tool calls: {step.tool_calls}"
        usage += "".join(f", {one_line(name)}: {units:,}" for name, units in step.meters.items())
        click.echo(
            f"    base {step.charge.base} + overage {step.charge.overage} = {charge} ({usage})"
        )


def _print_question(task: Task, question: Question) -> None:
    answer = [f"{one_line(name)}=VALUE" for name in question.fields] or ['"YOUR REPLY"']
    step = ["--step", shlex.quote(one_line(question.step))] if len(task.questions) > 1 else []
    click.echo(f"\nStep {one_line(question.step)} asks: {one_line(question.text)}")
    click.echo(f"To answer, by {one_line(question.expires_at)}:")
    click.echo(f"  piecework tasks reply {' '.join([task.id, *answer, *step])}")


def _title(step: Step | QuotedStep) -> str:
    return f"Step {one_line(step.name)} ({one_line(step.capability)})"


def _why_unsent(step: Step) -> str:
    if step.error and not step.attempts:
        return f" ({one_line(step.error.detail)})"
    return " (a condition did not hold)" if step.status == "skipped" else ""


def _value(value: object) -> str:
    """Further lines are indented, so that an agent's text cannot pass for a receipt."""
    plain = value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False)
    text = printable(plain)
    return "\n" + indent(text, "    ") if "\n" in text else f" {text}"


def print_trace(trace: Trace) -> None:
    click.echo(f"{click.style('Trace', bold=True)} {one_line(trace.id)}")
    for attempt in trace.attempts:
        _print_attempt(attempt)
    if not trace.attempts:
        click.echo("No attempt has ended yet.")


def print_routing(steps: list[Routing]) -> None:
    rows = [
        (step.step, verdict.rank, verdict.agent, verdict.reason)
        for step in steps
        for verdict in step.considered
    ]
    print_table(("STEP", "RANK", "LISTING", "REASON"), rows, "No choice was made.")


def _print_attempt(attempt: AttemptRecord) -> None:
    who = f"{one_line(attempt.capability)} by {one_line(attempt.agent)} {one_line(attempt.version)}"
    click.echo(f"\n{who}: {coloured(attempt.outcome)} in {attempt.seconds:.3f} s")
    print_details(
        {
            "Attempt": attempt.id,
            "Hired by": attempt.hired_by,
            "Started": attempt.started_at,
            "Input": "erased" if attempt.erased else _excerpt(attempt.input),
            "Output": _excerpt(attempt.output),
            "Diagnosis": attempt.diagnosis,
            "Charged": attempt.charged,
        },
        indent="  ",
    )


def _excerpt(value: object) -> str | None:
    return None if value is None else shortened(wire.encode(value).decode(), 200)

"""What happened under a task, and why each agent was chosen, for people."""

import click

from piecework.cli.buying.receipts import coloured
from piecework.cli.output import one_line, print_facts, print_table, shortened
from piecework_schemas import wire
from piecework_schemas.traces import AttemptRecord, Routing, Trace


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
    print_facts(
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

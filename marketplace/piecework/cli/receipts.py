"""A task's output and its receipt, for people."""

import json
from textwrap import indent

import click

from piecework.cli.output import one_line, print_facts, printable
from piecework_schemas.tasks import FINISHED, Step, Task

_COLOURS = {"completed": "green", "verified": "green", "failed": "red"}


def print_task(task: Task) -> None:
    """Print the output, then the receipt."""
    for name, value in task.output.items():
        click.echo(click.style(f"{one_line(name)}:", bold=True) + _value(value))
    if task.output:
        click.echo()
    print_receipt(task)


def print_receipt(task: Task) -> None:
    """Print who did each step, how each attempt ended, and what was charged."""
    click.echo(f"{click.style('Receipt', bold=True)} for {task.id}: {_coloured(task.status)}")
    for number, step in enumerate(task.steps, 1):
        _print_step(number, step)
    print_facts(
        {
            "Error": task.error and f"{task.error.code}: {task.error.detail}",
            "Question": [question.text for question in task.questions],
            "Ceiling" if task.status in FINISHED else "Held": task.ceiling,
            "Compensation": task.charge.compensation or None,
            "Total": task.charge.total,
        },
        indent="  ",
    )


def _print_step(number: int, step: Step) -> None:
    click.echo(f"  Step {number}, {one_line(step.capability)}: {_coloured(step.status)}")
    for attempt in step.attempts:
        detail = f" ({one_line(attempt.detail)})" if attempt.detail else ""
        outcome = f"{_coloured(attempt.outcome)} in {attempt.seconds:.3f} s{detail}"
        click.echo(f"    {one_line(attempt.agent)}: {outcome}")
    for flag in step.flags:
        click.echo(f"    flagged: {one_line(flag)}")
    if charge := step.charge.total:
        usage = f"{step.seconds:.3f} s, tool calls: {step.tool_calls}"
        click.echo(
            f"    base {step.charge.base} + overage {step.charge.overage} = {charge} ({usage})"
        )


def _value(value: object) -> str:
    """Further lines are indented, so that an agent's text cannot pass for a receipt."""
    plain = value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False)
    text = printable(plain)
    return "\n" + indent(text, "    ") if "\n" in text else f" {text}"


def _coloured(status: str) -> str:
    return click.style(status, fg=_COLOURS.get(status, "yellow"))

"""Putting an agent's question to the person at the terminal."""

import click

from piecework.cli.buying.inputs import read_input
from piecework.cli.marketplace import connect
from piecework.cli.output import one_line
from piecework_schemas.errors import Conflict, InvalidInput, InvalidRequest, NotFound, TooLarge
from piecework_schemas.tasks import Question

_TRIES = 3


def put_to_user(task_id: str, question: Question) -> bool:
    """Whether the question is out of the way. A reply that is refused is asked for again."""
    click.echo(f"\nStep {one_line(question.step)} asks: {one_line(question.text)}", err=True)
    for _ in range(_TRIES):
        try:
            _prompt_and_reply(task_id, question)
        except (InvalidInput, InvalidRequest, NotFound, TooLarge) as refusal:
            click.echo(one_line(refusal.detail), err=True)
            continue
        except Conflict as moot:
            click.echo(one_line(moot.detail), err=True)
        return True
    return False


def _prompt_and_reply(task_id: str, question: Question) -> None:
    """Words are asked for where no field is, or all are left empty."""
    typed = {name: _prompt(one_line(name), default="") for name in dict.fromkeys(question.fields)}
    input = read_input([f"{name}={text}" for name, text in typed.items() if text], connect())
    message = "" if input else _prompt("Your reply")
    connect().reply(task_id, message, input, step=question.step, question=question.id, wait=False)


def _prompt(label: str, default: str | None = None) -> str:
    return str(click.prompt(label, default=default, show_default=False, err=True))

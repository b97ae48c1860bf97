"""Commands for what is remembered about an account."""

from types import NoneType

import click

from piecework.cli.api import list_items_at, listing_segments, request, take
from piecework.cli.options import json_option, limit_option, yes_option
from piecework.cli.output import print_done, print_list, shortened
from piecework.cli.terminal import confirm


@click.group()
def memory() -> None:
    """See and erase what agents remember about you.

    \b
    Examples:
      piecework memory notes
      piecework memory erase --conversation order-17
    """


@memory.command()
@limit_option
@json_option
def notes(limit: int | None, as_json: bool) -> None:
    """List the latest notes that agents and the planner can recall.

    \b
    Examples:
      piecework memory notes --limit 10
    """
    from piecework_schemas.memory import Note

    found = take(list_items_at(Note, "memory", "notes"), limit)
    rows = [(n.created_at, n.agent or "planner", n.kind, shortened(n.text)) for n in found]
    print_list(found, as_json, ("CREATED", "KEPT BY", "KIND", "TEXT"), rows, "No notes.")


@memory.command()
@limit_option
@json_option
def conversations(limit: int | None, as_json: bool) -> None:
    """List your latest conversations, and the listings in them.

    \b
    Examples:
      piecework memory conversations
    """
    from piecework_schemas.memory import Conversation

    found = take(list_items_at(Conversation, "memory", "conversations"), limit)
    rows = [(c.used_at, c.agent, c.state_bytes, c.name) for c in found]
    print_list(
        found, as_json, ("USED", "LISTING", "BYTES", "CONVERSATION"), rows, "No conversations."
    )


@memory.command()
@click.option("--conversation", metavar="NAME", help="Its tasks, states and notes.")
@click.option("--agent", metavar="LISTING", help="All that this listing keeps about you.")
@click.option("--all", "everything", is_flag=True, help="All, what the planner has learnt too.")
@yes_option
@json_option
def erase(
    conversation: str | None, agent: str | None, everything: bool, yes: bool, as_json: bool
) -> None:
    """Erase a conversation, a listing's memory of you, or all.

    A conversation's tasks are erased with it, and you can then no longer contest them.

    \b
    Examples:
      piecework memory erase --conversation order-17
      piecework memory erase --agent acme/page-reader
      piecework memory erase --all --yes
    """
    if [conversation is not None, agent is not None, everything].count(True) != 1:
        raise click.UsageError("Give exactly one of --conversation, --agent and --all.")
    if conversation is not None:
        confirm(f"Erase every turn of {conversation} for good, and waive contesting them?", yes)
        request("DELETE", NoneType, "memory", "conversations", name=conversation)
    else:
        confirm(f"Erase what is remembered of {agent or 'you'}?", yes)
        request("DELETE", NoneType, "memory", *([] if agent is None else listing_segments(agent)))
    print_done("Erased.", {"erased": True}, as_json)

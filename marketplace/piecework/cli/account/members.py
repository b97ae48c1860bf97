"""Commands for the members of an account."""

import click

from piecework.cli.api import connect, list_items_at, take
from piecework.cli.options import json_option, limit_option, yes_option
from piecework.cli.output import print_done, print_list
from piecework.cli.terminal import confirm


@click.group()
def members() -> None:
    """List and remove the people who share your account.

    Invitations and roles are in the web app, under Members, as a key cannot give lasting access.

    \b
    Examples:
      piecework members list
      piecework members remove MEMBER_ID
    """


@members.command("list")
@click.option("--account", metavar="NAME", help="Another account's, for the operator.")
@limit_option
@json_option
def list_members(account: str | None, limit: int | None, as_json: bool) -> None:
    """List the account's members and their roles.

    \b
    Examples:
      piecework members list
    """
    from piecework_schemas.members import Member

    found = take(list_items_at(Member, "members", account=account), limit)
    headings = ("ID", "NAME", "ROLE", "TWO-FACTOR", "EMAIL")
    rows = [(m.id, m.name, m.role, "on" if m.has_second_factor else "off", m.email) for m in found]
    print_list(found, as_json, headings, rows, "No members.")


@members.command()
@click.argument("member_id")
@yes_option
@json_option
def remove(member_id: str, yes: bool, as_json: bool) -> None:
    """Remove a member who is not an owner, with their sessions, keys, apps and webhooks.

    \b
    Examples:
      piecework members remove MEMBER_ID
    """
    confirm(f"Remove {member_id}? Their keys and apps stop working at once.", yes)
    connect().remove_member(member_id)
    print_done(f"Removed {member_id}.", {"id": member_id, "removed": True}, as_json)


@members.command("reset-second-factor")
@click.argument("member_id")
@yes_option
@json_option
def reset_second_factor(member_id: str, yes: bool, as_json: bool) -> None:
    """Turn off two-factor authentication for someone who is locked out. For the operator.

    `piecework members list --account NAME` shows the id.

    \b
    Examples:
      piecework members reset-second-factor MEMBER_ID
    """
    from piecework.sdk.client.transport import path

    confirm(f"Let {member_id} sign in without a code? Be sure that it is they who ask.", yes)
    connect().request("DELETE", path("members", member_id, "second-factor"))
    print_done(f"Reset {member_id}.", {"id": member_id, "has_second_factor": False}, as_json)

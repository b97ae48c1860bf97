"""The `reset-secrets` command, the last resort when the secret key is lost."""

import os
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from piecework.cli.operator.servers import home_option
from piecework.cli.options import yes_option
from piecework.cli.terminal import confirm

if TYPE_CHECKING:
    from piecework.server.db.deployment import KeySources

_CONSEQUENCES = """\
Listings get new signing secrets. Those that lose their address or credential are paused, until
their sellers publish a new version or import them again, and resume them. Webhooks and the records
of imports are deleted. Accounts, tasks, files and the books are not touched."""


@click.command()
@home_option
@yes_option
def reset_secrets(home: Path, yes: bool) -> None:
    """Drop the stored secrets that the secret key cannot open.

    Use it only when the key that encrypted them is lost for good. Stop every server first, and
    give this command their settings. It shows what would be lost, and asks.

    \b
    Examples:
      piecework reset-secrets
    """
    import asyncio

    from piecework.server.db.deployment import KeySources
    from piecework.server.embedded import services
    from piecework.server.embedded.nats import account_seed

    variables = ("PIECEWORK_DATABASE_URL", "PIECEWORK_SECRET_KEY", "PIECEWORK_NATS_ACCOUNT_SEED")
    own, secret_key, seed = (os.environ.get(name, "").strip() or None for name in variables)
    report = partial(click.echo, err=True)
    with nullcontext(own) if own else services.database_of(home, report) as url:
        sources = KeySources(secret_key, home, seed if own else account_seed(home))
        if not (lost := asyncio.run(_reset(url, sources, dry_run=True))):
            click.echo("The secret key opens everything that is stored, so nothing was changed.")
            return
        show = partial(click.echo, f"No key opens these: {lost}.\n{_CONSEQUENCES}", err=True)
        confirm("Drop them for good?", yes, show)
        asyncio.run(_reset(url, sources, dry_run=False))
    click.echo(f"Dropped: {lost}.\n{_CONSEQUENCES}\nStart the servers, and tell your sellers.")


async def _reset(url: str, sources: "KeySources", *, dry_run: bool) -> str:
    """Returns a description of the secrets that no key can decrypt."""
    from piecework.server.db import deployment, encryption, schema
    from piecework.server.db.database import reachable

    async with reachable(url) as database, database.transaction() as connection:
        await schema.required_revision(connection)
        await schema.upgrade(connection)
        lost = await deployment.unreadable(connection, sources)
        if dry_run:
            await connection.rollback()
        else:
            await deployment.drop_unreadable(connection, sources)
    return encryption.describe(lost)

"""The `backup` and `restore` commands, and `recovery` for the confirmations afterwards."""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import IO, TYPE_CHECKING

import click

from piecework.cli.api import list_items_at, request, take
from piecework.cli.exit_codes import ExitCode
from piecework.cli.operator.servers import home_option, print_audit
from piecework.cli.options import json_option, limit_option, yes_option
from piecework.cli.output import one_line, print_json, print_list
from piecework.cli.terminal import confirm, show_progress
from piecework_schemas.errors import Conflict, InvalidRequest, PieceworkError, TryLater

if TYPE_CHECKING:
    from piecework.server.backups.archives import Archive
    from piecework.server.backups.backup_restore import BackupResult, Installation, RestoreResult
    from piecework_schemas.recovery import Recovery

_STREAM = Path("-")
_PAYOUT_STEPS = """
Payouts wait, because earnings that were paid since look unpaid.
  1. See the payments that are known to be missing: piecework recovery payouts --all
  2. Compare them with your bank's statement. Book any other payment with:
       piecework payouts record ACCOUNT AMOUNT --reference REFERENCE --advance
  3. Book the known ones, and let payouts go again: piecework recovery confirm-payouts"""
_KEY_STEPS = """
Restored keys and passwords can read, buy and sell, but cannot manage an account.
  1. If you replaced the operator's key since, replace it again.
  2. Ask your users which keys they revoked and which passwords they changed since, and
     suspend again whom you had suspended. See every key with: piecework recovery keys --all
  3. End that access, and trust the rest:
       piecework recovery confirm-keys --revoke KEY_ID --clear-password ACCOUNT"""


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, allow_dash=True, path_type=Path))
@home_option
@json_option
def backup(file: Path, home: Path, as_json: bool) -> None:
    """Write the database, files and keys to one archive.

    It is safe beside live traffic. It takes the database at PIECEWORK_DATABASE_URL if that is set,
    and otherwise the one that `up` keeps in the home. FILE must be new, or - for standard output.

    \b
    Examples:
      piecework backup monday.zip
      piecework backup monday.zip --home ./market
    """
    if file == _STREAM and (as_json or sys.stdout.isatty()):
        raise click.UsageError("With -, send standard output to a file or a pipe, without --json.")
    with _explained_faults(), _new_archive(file) as target:
        taken = _take(home, target)
    if as_json:
        print_json(taken)
    else:
        _print_taken(taken)
    if taken.missing_files:
        click.get_current_context().exit(ExitCode.REFUSED)


@click.command()
@click.argument(
    "file", type=click.Path(exists=True, dir_okay=False, allow_dash=True, path_type=Path)
)
@home_option
@click.option(
    "--old-home",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="The home of an old server, if it is another. Its recovery log is replayed.",
)
@json_option
def restore(file: Path, home: Path, old_home: Path | None, as_json: bool) -> None:
    """Restore a backup into an empty home or database.

    It fills the database at PIECEWORK_DATABASE_URL if that is set, and otherwise makes a home for
    `up`. Then it audits the books, and exits with 1 on any difference. FILE may be - for standard
    input. Restore only archives of your own: their SQL runs as your database's role.

    Payouts and keys then wait for your confirmation: see `piecework recovery`.

    \b
    Examples:
      piecework restore monday.zip --home ./market
    """
    from piecework.server.backups import archives

    name = "Standard input" if file == _STREAM else str(file)
    with _explained_faults(), _seekable(file) as source, archives.reading(source, name) as archive:
        restored = _restore(archive, home, old_home)
    (print_json if as_json else _print_restored)(restored)
    if not restored.audit.ok:
        click.get_current_context().exit(ExitCode.REFUSED)


def _take(home: Path, target: IO[bytes]) -> "BackupResult":
    import asyncio

    from piecework.server.backups import backup_restore
    from piecework.server.embedded import services

    own = os.environ.get("PIECEWORK_DATABASE_URL")
    with nullcontext(own) if own else services.database_of(home, _report) as url:
        installation = _installation(url, home)
        with show_progress("Backing up"):
            return asyncio.run(backup_restore.back_up(installation, target))


def _restore(archive: "Archive", home: Path, old_home: Path | None) -> "RestoreResult":
    import asyncio

    from piecework.server.backups import backup_restore
    from piecework.server.embedded import services
    from piecework.server.embedded.services import embedded_services

    with ExitStack() as stack:
        if not (url := os.environ.get("PIECEWORK_DATABASE_URL")):
            services.require_empty(home)
            home = stack.enter_context(services.staged_home(home))
            url = stack.enter_context(embedded_services(home, _report)).database_url
        installation = _installation(url, home)
        backup_restore.copy_recovery_log(old_home or home, home)
        with show_progress("Restoring"):
            return asyncio.run(backup_restore.restore(archive, installation))


def _installation(database_url: str, home: Path) -> "Installation":
    from piecework.server.backups.backup_restore import Installation
    from piecework.server.backups.dumps import client_programs

    return Installation(
        database_url, home, os.environ.get("PIECEWORK_FILES_URL"), client_programs(_report)
    )


@contextmanager
def _new_archive(file: Path) -> Iterator[IO[bytes]]:
    """Create the archive with mode 0600, and rename it into place once it is whole and on disk."""
    from piecework.private_files import rename_durably

    if file == _STREAM:
        yield sys.stdout.buffer
        return
    if file.exists() or not file.parent.is_dir():
        raise Conflict(f"{file} exists, or its folder does not. Name a new file in a folder.")
    descriptor, draft = tempfile.mkstemp(".partial", f"{file.name}.", file.parent)
    try:
        with os.fdopen(descriptor, "wb") as target:
            yield target
            target.flush()
            os.fsync(descriptor)
        rename_durably(Path(draft), file)
    finally:
        Path(draft).unlink(missing_ok=True)


@contextmanager
def _seekable(file: Path) -> Iterator[IO[bytes]]:
    """Copy a pipe to a temporary file, since an archive is verified in full before it is used."""
    with nullcontext(sys.stdin.buffer) if file == _STREAM else file.open("rb") as source:
        if source.seekable():
            yield source
        else:
            with tempfile.TemporaryFile() as copy:
                shutil.copyfileobj(source, copy)
                yield copy


@contextmanager
def _explained_faults() -> Iterator[None]:
    from piecework.server.db.database import is_outage

    try:
        yield
    except OSError as error:
        raise InvalidRequest(
            f"It could not be finished: {error}. Fix that, and run it again."
        ) from None
    except Exception as error:
        if isinstance(error, PieceworkError) or not is_outage(error):
            raise
        raise TryLater("The database went away meanwhile. Run it again.") from None


def _report(line: str) -> None:
    click.echo(line, err=True)


def _print_taken(taken: "BackupResult") -> None:
    keys = "".join(f", {name}" for name in taken.from_home)
    _report(
        f"Backed up as of {one_line(taken.taken_at)}: the database{keys}, files: {taken.files:,}."
    )
    if missing := taken.missing_files:
        _report(
            f"Files whose content was not found: {len(missing):,}, such as {missing[0]}. "
            "Check --home and PIECEWORK_FILES_URL."
        )


def _print_restored(restored: "RestoreResult") -> None:
    from piecework_schemas.recovery import Recovery

    click.echo(
        f"Restored as of {one_line(restored.taken_at)}. Files: {restored.files:,}. "
        f"Tasks that go on at the next start: {restored.unfinished_tasks:,}."
    )
    print_audit(restored.audit)
    click.echo("\nStart the marketplace, and then take these steps as its operator.")
    print_recovery(Recovery(restored.taken_at, payouts_confirmed=False, keys_confirmed=False))


@click.group()
def recovery() -> None:
    """Confirm payouts and keys after a restore, as the operator.

    \b
    Examples:
      piecework recovery show
      piecework recovery confirm-payouts
      piecework recovery confirm-keys --revoke KEY_ID
    """


@recovery.command()
@json_option
def show(as_json: bool) -> None:
    """Say what still waits for you, and how to confirm it.

    \b
    Examples:
      piecework recovery show
    """
    from piecework_schemas.recovery import Recovery

    (print_json if as_json else print_recovery)(request("GET", Recovery, "recovery"))


@recovery.command("payouts")
@limit_option
@json_option
def list_payouts(limit: int | None, as_json: bool) -> None:
    """List the payments that Stripe or the recovery log has, and the books lack.

    \b
    Examples:
      piecework recovery payouts
    """
    _print_lost_payouts(limit, as_json)


@recovery.command("confirm-payouts")
@click.option("--leave-out", multiple=True, metavar="REFERENCE", help="Do not book this payment.")
@yes_option
@json_option
def confirm_payouts(leave_out: tuple[str, ...], yes: bool, as_json: bool) -> None:
    """Book the known lost payouts, and let runs pay again.

    \b
    Examples:
      piecework recovery confirm-payouts
    """
    question = "Is every payment since the backup either listed here or recorded again?"
    confirm(question, yes, lambda: _print_lost_payouts(None, as_json=False))
    _confirm("payouts", {"leave_out": leave_out}, as_json)


@recovery.command("keys")
@limit_option
@json_option
def list_keys(limit: int | None, as_json: bool) -> None:
    """List every account's keys that wait for your confirmation.

    \b
    Examples:
      piecework recovery keys --all
    """
    from piecework_schemas.recovery import RestoredKey

    found = take(list_items_at(RestoredKey, "recovery", "keys"), limit)
    rows = [(key.id, key.account, key.name, ", ".join(key.scopes), key.created_at) for key in found]
    print_list(
        found, as_json, ("ID", "ACCOUNT", "NAME", "SCOPES", "CREATED"), rows, "No key waits."
    )


@recovery.command("confirm-keys")
@click.option("--revoke", multiple=True, metavar="KEY_ID", help="Revoke it, and the keys it made.")
@click.option(
    "--clear-password",
    "clear_passwords",
    multiple=True,
    metavar="ACCOUNT",
    help="Remove its password. Its owner then needs a sign-in link.",
)
@yes_option
@json_option
def confirm_keys(yes: bool, as_json: bool, **body: tuple[str, ...]) -> None:
    """Revoke the named keys and passwords, and let the rest manage again.

    \b
    Examples:
      piecework recovery confirm-keys --revoke KEY_ID --clear-password acme
    """
    confirm("Trust every other key and password that came back with the restore?", yes)
    _confirm("keys", body, as_json)


def print_recovery(status: "Recovery") -> None:
    if status.payouts_confirmed and status.keys_confirmed:
        return click.echo("No restore waits for you.")
    click.echo(f"The books lack whatever happened after {one_line(status.restored_to)}.")
    if not status.payouts_confirmed:
        click.echo(_PAYOUT_STEPS)
    return None if status.keys_confirmed else click.echo(_KEY_STEPS)


def _confirm(what: str, body: object, as_json: bool) -> None:
    from piecework_schemas.recovery import Recovery

    status = request("POST", Recovery, "recovery", what, "confirm", body=body)
    if as_json:
        return print_json(status)
    click.echo(f"The {what} are confirmed.")
    return print_recovery(status)


def _print_lost_payouts(limit: int | None, as_json: bool) -> None:
    from piecework_schemas.recovery import LostPayout

    found = take(list_items_at(LostPayout, "recovery", "payouts"), limit)
    rows = [(x.account or "unknown", x.amount, x.reference, x.destination) for x in found]
    headings = ("ACCOUNT", "AMOUNT", "REFERENCE", "STRIPE ACCOUNT")
    print_list(found, as_json, headings, rows, "No payment is known to be missing.")

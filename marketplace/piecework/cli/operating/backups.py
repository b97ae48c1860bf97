"""The operator's commands for one archive of a whole marketplace."""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import IO, TYPE_CHECKING

import click

from piecework.cli.exits import Exit
from piecework.cli.operating.servers import home_option
from piecework.cli.options import json_option
from piecework.cli.output import one_line, print_json
from piecework.cli.progress import working
from piecework_schemas.errors import Conflict, InvalidRequest, PieceworkError, TryLater

if TYPE_CHECKING:
    from piecework.server.backups.archives import Archive
    from piecework.server.backups.restoring import Restored
    from piecework.server.backups.sites import Site
    from piecework.server.backups.taking import Taken

_STREAM = Path("-")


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
        click.get_current_context().exit(Exit.REFUSED)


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
        click.get_current_context().exit(Exit.REFUSED)


def _take(home: Path, target: IO[bytes]) -> "Taken":
    import asyncio

    from piecework.server.backups import taking
    from piecework.server.embedded import homes

    own = os.environ.get("PIECEWORK_DATABASE_URL")
    with nullcontext(own) if own else homes.database_of(home, _report) as url:
        site = _site(url, home)
        with working("Backing up"):
            return asyncio.run(taking.take(site, target))


def _restore(archive: "Archive", home: Path, old_home: Path | None) -> "Restored":
    import asyncio

    from piecework.server.backups import restoring
    from piecework.server.embedded import homes
    from piecework.server.embedded.services import embedded_services

    with ExitStack() as stack:
        if not (url := os.environ.get("PIECEWORK_DATABASE_URL")):
            homes.require_empty(home)
            home = stack.enter_context(homes.drafted(home))
            url = stack.enter_context(embedded_services(home, _report)).database_url
        site = _site(url, home)
        restoring.copy_recovery_log(old_home or home, home)
        with working("Restoring"):
            return asyncio.run(restoring.restore(archive, site))


def _site(database_url: str, home: Path) -> "Site":
    from piecework.server.backups.dumps import client_programs
    from piecework.server.backups.sites import Site

    return Site(database_url, home, os.environ.get("PIECEWORK_FILES_URL"), client_programs(_report))


@contextmanager
def _new_archive(file: Path) -> Iterator[IO[bytes]]:
    """It has mode 0600, and gets its name only once it is whole and on disk."""
    from piecework.server.embedded.files import rename_durably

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
    """An archive is checked to its end before any of it is used."""
    with nullcontext(sys.stdin.buffer) if file == _STREAM else file.open("rb") as source:
        if source.seekable():
            yield source
        else:
            with tempfile.TemporaryFile() as copy:
                shutil.copyfileobj(source, copy)
                yield copy


@contextmanager
def _explained_faults() -> Iterator[None]:
    from piecework.server.store.database import is_outage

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


def _print_taken(taken: "Taken") -> None:
    keys = "".join(f", {name}" for name in taken.from_home)
    _report(
        f"Backed up as of {one_line(taken.taken_at)}: the database{keys}, files: {taken.files:,}."
    )
    if missing := taken.missing_files:
        _report(
            f"Files whose content was not found: {len(missing):,}, such as {missing[0]}. "
            "Check --home and PIECEWORK_FILES_URL."
        )


def _print_restored(restored: "Restored") -> None:
    from piecework.cli.operating.books import print_books
    from piecework.cli.operating.recovery import print_recovery
    from piecework_schemas.recovery import Recovery

    click.echo(
        f"Restored as of {one_line(restored.taken_at)}. Files: {restored.files:,}. "
        f"Tasks that go on at the next start: {restored.unfinished_tasks:,}."
    )
    print_books(restored.audit)
    click.echo("\nStart the marketplace, and then take these steps as its operator.")
    print_recovery(Recovery(restored.taken_at, payouts_confirmed=False, keys_confirmed=False))

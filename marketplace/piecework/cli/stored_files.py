"""Commands for the files that the marketplace keeps for an account."""

from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import click

from piecework.cli.marketplace import connect
from piecework.cli.output import (
    json_option,
    limit_option,
    print_done,
    print_facts,
    print_json,
    print_table,
)
from piecework_schemas.errors import InvalidRequest, quoted

if TYPE_CHECKING:
    from piecework_schemas.files import File


@click.group()
def files() -> None:
    """Upload, fetch and delete files.

    \b
    Examples:
      piecework files upload contract.pdf
      piecework files download FILE_ID report.pdf
    """


@files.command()
@click.argument("path")
@click.option("--name", help="What to call it. By default, what it is called here.")
@click.option("--type", "media_type", metavar="TYPE", help="By default, what its name suggests.")
@json_option
def upload(path: str, name: str | None, media_type: str | None, as_json: bool) -> None:
    """Store a file of up to 100 MiB, and print its id."""
    from piecework.cli.uploads import read_upload

    content, own_name = read_upload(path)
    file = connect().upload(content, name or own_name, media_type=media_type)
    (print_json if as_json else _print_file)(file)


@files.command("list")
@limit_option
@json_option
def list_files(limit: int, as_json: bool) -> None:
    """List your latest files."""
    found = list(islice(connect().files(), limit))
    if as_json:
        return print_json(found)
    rows = [(f.id, f.created_at, f.size, f.media_type, f.name) for f in found]
    return print_table(("FILE", "CREATED", "BYTES", "TYPE", "NAME"), rows, "No files.")


@files.command()
@click.argument("file_id")
@json_option
def show(file_id: str, as_json: bool) -> None:
    """Show a file's name, type, size and digest."""
    (print_json if as_json else _print_file)(connect().file(file_id))


@files.command()
@click.argument("file_id")
@click.argument("path")
def download(file_id: str, path: str) -> None:
    """Save a file as PATH, or with "-" print it. Nothing is overwritten.

    PATH is always yours to choose, because a file's own name may be an agent's.
    """
    content = connect().download(file_id)
    if path == "-":
        return click.echo(content, nl=False)
    try:
        with Path(path).expanduser().open("xb") as file:
            file.write(content)
    except (OSError, RuntimeError) as fault:
        cause = getattr(fault, "strerror", None) or fault
        raise InvalidRequest(f"{quoted(path, 200)} cannot be written: {cause}.") from None
    return click.echo(f"Wrote {len(content):,} bytes.")


@files.command()
@click.argument("file_id")
@json_option
def delete(file_id: str, as_json: bool) -> None:
    """Delete a file. A task that is running can still read it."""
    connect().delete_file(file_id)
    print_done(f"Deleted {file_id}.", {"id": file_id, "deleted": True}, as_json)


def _print_file(file: "File") -> None:
    print_facts(
        {
            "File": file.id,
            "Name": file.name,
            "Type": file.media_type,
            "Bytes": file.size,
            "SHA-256": file.sha256,
            "Created": file.created_at,
        }
    )

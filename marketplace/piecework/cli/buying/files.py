"""Commands for the files that the marketplace keeps for an account."""

from typing import TYPE_CHECKING

import click

from piecework.cli.api import connect, take
from piecework.cli.options import FILE, json_option, limit_option, yes_option
from piecework.cli.output import print_details, print_done, print_json, print_list
from piecework.cli.terminal import confirm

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
@click.argument("path", type=FILE, metavar="FILE")
@click.option("--name", help="What to call it. By default, what it is called here.")
@click.option("--type", "media_type", metavar="TYPE", help="By default, what its name suggests.")
@json_option
def upload(path: str, name: str | None, media_type: str | None, as_json: bool) -> None:
    """Store a file of up to 100 MiB, and print its id.

    \b
    Examples:
      piecework files upload contract.pdf
    """
    from piecework.cli import transfers

    content, own_name = transfers.read_upload(path)
    file = transfers.upload(connect(), content, name or own_name, media_type)
    (print_json if as_json else _print_file)(file)


@files.command("list")
@limit_option
@json_option
def list_files(limit: int | None, as_json: bool) -> None:
    """List your latest files.

    \b
    Examples:
      piecework files list
    """
    found = take(connect().files(), limit)
    rows = [(f.id, f.created_at, f.size, f.media_type, f.name) for f in found]
    print_list(found, as_json, ("ID", "CREATED", "BYTES", "TYPE", "NAME"), rows, "No files.")


@files.command()
@click.argument("file_id")
@json_option
def show(file_id: str, as_json: bool) -> None:
    """Show a file's name, type, size and digest.

    \b
    Examples:
      piecework files show FILE_ID
    """
    (print_json if as_json else _print_file)(connect().file(file_id))


@files.command()
@click.argument("file_id")
@click.argument("path", type=FILE, metavar="FILE")
@json_option
def download(file_id: str, path: str, as_json: bool) -> None:
    """Save a file as FILE, or with "-" print it. Nothing is overwritten.

    FILE is always yours to choose, because a file's own name may be an agent's.

    \b
    Examples:
      piecework files download FILE_ID report.pdf
    """
    from piecework.cli import transfers

    transfers.download(path, as_json, "files", file_id, "content")


@files.command()
@click.argument("file_id")
@yes_option
@json_option
def delete(file_id: str, yes: bool, as_json: bool) -> None:
    """Delete a file. A task that is running can still read it.

    \b
    Examples:
      piecework files delete FILE_ID
    """
    confirm(f"Delete {file_id} for good?", yes)
    connect().delete_file(file_id)
    print_done(f"Deleted {file_id}.", {"id": file_id, "deleted": True}, as_json)


def _print_file(file: "File") -> None:
    print_details(
        {
            "Id": file.id,
            "Name": file.name,
            "Type": file.media_type,
            "Bytes": file.size,
            "SHA-256": file.sha256,
            "Created": file.created_at,
        }
    )

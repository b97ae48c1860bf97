"""What the SOURCE of an import is: an address, a file, or the command of a stdio server."""

import asyncio
import os
import shutil
from pathlib import Path

import click

from piecework.cli.files import read_bytes
from piecework_schemas import limits, wire
from piecework_schemas.documents import text_of
from piecework_schemas.errors import InvalidRequest


def described(kind: str, source: tuple[str, ...]) -> dict[str, object]:
    """The keys of an `ImportRequest` that say where the description is."""
    first, *rest = source
    if first.startswith(("http://", "https://")) and not rest:
        return {"source_url": first}
    # A file is never run for being executable, as every file is on some mounts.
    is_command = rest or (os.sep not in first and not Path(first).exists() and shutil.which(first))
    if not is_command:
        return {"document": _text_in(first), "file_name": _label(first)}
    if kind != "mcp":
        raise click.UsageError("SOURCE is one file or one URL. Only mcp takes a command.")
    return {
        "document": _tools_of(source),
        "file_name": _label(source[-1]),
        "is_local_program": True,
    }


def _text_in(file: str) -> str:
    content = read_bytes(file, limits.SOURCE_BYTES)
    try:
        return text_of(content)
    except InvalidRequest as fault:
        raise InvalidRequest(f"{file}: {fault.detail}") from None


def _tools_of(command: tuple[str, ...]) -> str:
    from piecework_adapters.foreign.mcp.stdio import list_tools

    return wire.encode(asyncio.run(list_tools(command, os.environ))).decode()


def _label(path: str) -> str:
    return "".join(filter(str.isprintable, Path(path).name))[:200] or "-"

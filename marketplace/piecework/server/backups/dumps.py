"""PostgreSQL's own pg_dump and pg_restore, with the dump passing through a pipe."""

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote, urlsplit

from piecework.server.embedded.cache import Cache, cache_directory
from piecework.server.embedded.cluster import MAJOR_VERSION
from piecework.server.embedded.errors import last_lines
from piecework.server.embedded.postgres import postgres_programs
from piecework.server.embedded.waiting import Progress, Report
from piecework_schemas.errors import Conflict

#: Any role may restore such a dump, with or without pgvector, which each server turns on itself.
_PORTABLE = ("--format=custom", "--exclude-extension=*", "--no-comments")
_AS_THIS_ROLE = ("--no-owner", "--no-privileges", "--no-tablespaces")
_IN_QUERY = re.compile(r"(?<=[?&])password=([^&]*)&?")


def client_programs(report: Report) -> Path:
    """The folder of those on `PATH` if they are new enough, or else of the embedded ones."""
    if (found := shutil.which("pg_dump")) and _major_version(found) >= int(MAJOR_VERSION):
        return Path(found).parent
    return postgres_programs(Cache(cache_directory(os.environ, report), Progress(report)))


def dump(programs: Path, url: str, snapshot: str, target: IO[bytes]) -> None:
    options = (*_PORTABLE, f"--snapshot={snapshot}")
    with _running(programs / "pg_dump", url, options, stdout=subprocess.PIPE) as process:
        shutil.copyfileobj(process.stdout, target)


def load(programs: Path, url: str, source: IO[bytes]) -> None:
    """All of it, or nothing."""
    options = (*_AS_THIS_ROLE, "--single-transaction")
    with (
        _running(programs / "pg_restore", url, options, stdin=subprocess.PIPE) as process,
        suppress(BrokenPipeError),
        process.stdin,
    ):
        shutil.copyfileobj(source, process.stdin)


@contextmanager
def _running(program: Path, url: str, options: tuple[str, ...], **pipes: Any) -> Iterator[Any]:
    address, environment = _without_password(url)
    command = [str(program), "--no-password", f"--dbname={address}", *options]
    with tempfile.TemporaryFile() as errors:
        with subprocess.Popen(command, env=environment, stderr=errors, **pipes) as process:
            yield process
        if process.returncode != 0:
            errors.seek(0)
            raise Conflict(f"{program.name} failed. It said:\n{last_lines(errors.read())}")


def _without_password(url: str) -> tuple[str, dict[str, str]]:
    """Every user of a machine can read a command line, so the password goes in the environment."""
    if (password := urlsplit(url).password) is not None:
        url = url.replace(f":{password}@", "@", 1)
    elif found := _IN_QUERY.search(url):
        url, password = _IN_QUERY.sub("", url).rstrip("?&"), found[1]
    else:
        return url, dict(os.environ)
    return url, {**os.environ, "PGPASSWORD": unquote(password)}


def _major_version(program: str) -> int:
    said = subprocess.run([program, "--version"], capture_output=True, text=True, check=False)
    return int(number[0]) if (number := re.search(r"\d+", said.stdout)) else 0

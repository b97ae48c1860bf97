"""Runs pg_dump and pg_restore, with the dump passing through a pipe."""

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import takewhile
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote, urlsplit

from piecework.server.db import urls
from piecework.server.embedded.daemon import Progress, Report, last_lines
from piecework.server.embedded.installer import Cache, cache_directory
from piecework.server.embedded.postgres import MAJOR_VERSION, postgres_programs
from piecework_schemas.errors import Conflict

#: Any role can restore such a dump, with or without pgvector. Each server enables that itself.
_PORTABLE = ("--format=custom", "--exclude-extension=*", "--no-comments")
_AS_THIS_ROLE = ("--no-owner", "--no-privileges", "--no-tablespaces")
_LOADING = (*_AS_THIS_ROLE, "--single-transaction")
#: pg_restore always emits this first, and PostgreSQL before 17 refuses it.
_SINCE_17 = b"SET transaction_timeout = 0;\n"
_SCRIPTED = ("--no-psqlrc", "--set=ON_ERROR_STOP=1", "--output=/dev/null")
#: These indexes need pgvector, so they are left for a server to make again.
_OF_PGVECTOR = re.compile(rb" INDEX \S+ search_vectors_[0-9a-f]+_\d+ ")
_IN_QUERY = re.compile(r"(?<=[?&])password=([^&]*)&?")


def client_programs(report: Report) -> Path:
    """The folder of pg_dump and pg_restore: from `PATH` if new enough, or else embedded."""
    if (found := shutil.which("pg_dump")) and _major_version(found) >= int(MAJOR_VERSION):
        return Path(found).parent
    return postgres_programs(Cache(cache_directory(os.environ, report), Progress(report)))


def dump(programs: Path, url: str, snapshot: str, target: IO[bytes]) -> None:
    options = (*_PORTABLE, f"--snapshot={snapshot}")
    with _running(programs / "pg_dump", url, options, stdout=subprocess.PIPE) as process:
        shutil.copyfileobj(process.stdout, target)


def load(programs: Path, url: str, source: IO[bytes], server_major: int) -> None:
    """Loads the dump in one transaction."""
    with tempfile.NamedTemporaryFile() as contents:
        contents.writelines(
            line for line in _contents(programs, source) if not _OF_PGVECTOR.search(line)
        )
        contents.flush()
        options = (*_LOADING, f"--use-list={contents.name}")
        if server_major < 17:
            _load_as_script(programs, url, options, source)
            return
        with _running(programs / "pg_restore", url, options, stdin=subprocess.PIPE) as process:
            _feed(source, process.stdin)


def _contents(programs: Path, source: IO[bytes]) -> list[bytes]:
    """The dump's table of contents. `source` is rewound afterwards."""
    with tempfile.TemporaryFile() as listed:
        pipes = {"stdin": subprocess.PIPE, "stdout": listed}
        with _running(programs / "pg_restore", None, ("--list",), **pipes) as process:
            _feed(source, process.stdin)
        source.seek(0)
        listed.seek(0)
        return listed.readlines()


def _load_as_script(programs: Path, url: str, options: tuple[str, ...], source: IO[bytes]) -> None:
    """The script ends with its own COMMIT, so one that is cut short changes nothing."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        _running(programs / "pg_restore", None, (*options, "--file=-"), **pipes) as writer,
        _running(programs / "psql", url, _SCRIPTED, stdin=subprocess.PIPE) as reader,
        ThreadPoolExecutor(1) as thread,
    ):
        feeding = thread.submit(_feed, source, writer.stdin)
        with writer.stdout, suppress(BrokenPipeError), reader.stdin:
            reader.stdin.writelines(takewhile(lambda line: line != _SINCE_17, writer.stdout))
            shutil.copyfileobj(writer.stdout, reader.stdin)
        feeding.result()


def _feed(source: IO[bytes], pipe: IO[bytes]) -> None:
    """A broken pipe is ignored, because the program's own error message gives the cause."""
    with suppress(BrokenPipeError), pipe:
        shutil.copyfileobj(source, pipe)


@contextmanager
def _running(
    program: Path, url: str | None, options: tuple[str, ...], **pipes: Any
) -> Iterator[Any]:
    address, environment = _without_password(urls.for_libpq(url) if url else "")
    command = [str(program), "--no-password", *([f"--dbname={address}"] if url else []), *options]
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

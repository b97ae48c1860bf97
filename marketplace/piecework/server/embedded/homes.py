"""Reaching the database of a home from outside `up`, and making a home that is whole or absent."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from piecework.server.embedded.files import rename_durably
from piecework.server.embedded.postgres import url_of_running
from piecework.server.embedded.services import embedded_services, is_in_use
from piecework.server.embedded.waiting import Report
from piecework_schemas.errors import Conflict, NotFound


@contextmanager
def database_of(home: Path, report: Report) -> Iterator[str]:
    """Its address. Where `up` is not running, it is started for as long as the block lasts."""
    if not (home / "postgres").is_dir():
        raise NotFound(
            f"There is no marketplace of `piecework up` in {home}. Name its folder with --home, "
            "or set PIECEWORK_DATABASE_URL for one of `piecework serve`."
        )
    if is_in_use(home):
        yield url_of_running(home / "postgres")
    else:
        with embedded_services(home, report) as services:
            yield services.database_url


def require_empty(home: Path) -> None:
    if home.exists() and any(home.iterdir()):
        raise Conflict(
            f"{home} is not empty, and a restore replaces nothing. "
            "Move it away, or choose another --home. If it is this marketplace's old home, "
            "name it with --old-home, so that revoked keys stay revoked."
        )


@contextmanager
def drafted(home: Path) -> Iterator[Path]:
    """A folder whose contents become the home's if the block succeeds. The home may be a mount."""
    is_new, draft = not home.exists(), home / "restoring"
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    draft.mkdir(mode=0o700)
    try:
        yield draft
        for path in list(draft.iterdir()):
            rename_durably(path, home / path.name)
    finally:
        shutil.rmtree(draft)
        if is_new:
            with suppress(OSError):
                home.rmdir()

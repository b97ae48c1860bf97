"""Where a marketplace keeps what it has."""

from dataclasses import dataclass, field
from pathlib import Path

from sqlalchemy import text

#: Otherwise PostgreSQL ends a transaction that waits for pg_dump or pg_restore.
WAIT_PATIENTLY = text("SET LOCAL idle_in_transaction_session_timeout = 0")


@dataclass(frozen=True)
class Site:
    database_url: str = field(repr=False)
    home: Path
    #: The bucket of its files, if they are not in its home.
    files_url: str | None
    #: The folder with pg_dump and pg_restore.
    programs: Path

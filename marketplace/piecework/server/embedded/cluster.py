"""PostgreSQL's data directory: making it, checking it, and running programs in it."""

import os
import pwd
import secrets
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from piecework.server.embedded.errors import CannotStart
from piecework.server.embedded.files import rename_durably, write_private
from piecework.server.embedded.log import Log

MAJOR_VERSION = "18"
ROLE = DATABASE = "piecework"

UNPRIVILEGED_USER = "nobody"
_WORKING_DIRECTORY = Path("/proc/self/cwd")
_INITDB_OPTIONS = (
    f"--username={ROLE}",
    "--auth-host=scram-sha-256",
    "--auth-local=reject",
    "--encoding=UTF8",
    "--locale=C",
    "--locale-provider=builtin",
    "--builtin-locale=C.UTF-8",
    "--no-instructions",
)


@dataclass(frozen=True)
class Cluster:
    directory: Path
    programs: Path
    log: Log

    def create(self) -> None:
        """Build it under another name, so that an interrupted start leaves no half of one."""
        draft = Cluster(self.directory.with_suffix(".new"), self.programs, self.log)
        shutil.rmtree(draft.directory, ignore_errors=True)
        draft.directory.mkdir(mode=0o700)
        draft.take_from_root()
        draft._run("initdb", *_INITDB_OPTIONS)
        draft._execute(f"CREATE DATABASE {DATABASE}")
        self._password_file.unlink(missing_ok=True)
        rename_durably(draft.directory, self.directory)

    def password(self) -> str:
        """The role's password. A new one is set if the file that keeps it is missing."""
        if not self._password_file.exists():
            password = secrets.token_hex(24)
            self._execute(f"ALTER ROLE {ROLE} PASSWORD '{password}'")
            write_private(self._password_file, password)
        return self._password_file.read_text().strip()

    def take_from_root(self) -> None:
        """PostgreSQL refuses to run as root, and needs to own its files."""
        if os.geteuid() == 0 and self.directory.stat().st_uid == 0:
            user = _unprivileged_user()
            for path in self.directory.rglob("*"):
                os.lchown(path, user.pw_uid, user.pw_gid)
            os.chown(self.directory, user.pw_uid, user.pw_gid)

    def process_options(self) -> dict[str, Any]:
        """Arguments for `subprocess` that run a PostgreSQL program on this directory, as its owner.

        The child enters the directory before it gives up root. Linux then leads it back there
        through /proc/self/cwd without looking at the directories above, so these may be private.
        """
        data = _WORKING_DIRECTORY if _WORKING_DIRECTORY.is_symlink() else self.directory
        environment = {"PGDATA": str(data), "PATH": os.defpath, "LC_ALL": "C", "TZ": "UTC"}
        options: dict[str, Any] = {"cwd": self.directory, "env": environment}
        if os.geteuid() == 0:
            owner = self.directory.stat()
            options |= {"user": owner.st_uid, "group": owner.st_gid, "extra_groups": []}
        return options

    @property
    def _password_file(self) -> Path:
        return self.directory.with_suffix(".password")

    def _execute(self, statement: str) -> None:
        settings = ("--exit_on_error=on", "--log_min_error_statement=panic")
        self._run("postgres", "--single", *settings, "postgres", input=statement)

    def _run(self, program: str, *arguments: str, input: str = "") -> None:
        finished = subprocess.run(
            [self.programs / program, *arguments],
            input=input.encode(),
            stdout=self.log.file,
            stderr=self.log.file,
            check=False,
            **self.process_options(),
        )
        if finished.returncode != 0:
            raise CannotStart(f"PostgreSQL could not prepare its data. {self.log.ending()}")


def refuse_other_version(directory: Path) -> None:
    if not directory.exists():
        return
    version = (directory / "PG_VERSION").read_text(errors="replace").strip()
    if version != MAJOR_VERSION:
        raise CannotStart(
            f"The data in {directory} was made by PostgreSQL {version}, and this Piecework runs "
            f"PostgreSQL {MAJOR_VERSION}. Convert it with pg_upgrade, or choose another --home."
        )


def _unprivileged_user() -> pwd.struct_passwd:
    try:
        return pwd.getpwnam(UNPRIVILEGED_USER)
    except KeyError:
        raise CannotStart(
            f'PostgreSQL does not run as root, and there is no user "{UNPRIVILEGED_USER}" to run '
            "it as. Add that user, or start Piecework as an ordinary one."
        ) from None

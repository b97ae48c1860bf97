"""Health checks for `piecework up`: its home, its port, and the programs that it installs."""

import os
import pwd
import re
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from pathlib import Path

from piecework.cli.doctor.machine import (
    MEGABYTE,
    check_disk_space,
    check_file_storage,
    check_port,
    check_writable_folder,
)
from piecework.cli.doctor.results import CheckResult, fault, ok, run_check, warning
from piecework.cli.doctor.settings import PLACEHOLDERS, check_optional_parts, read_settings
from piecework.server.embedded.daemon import LOOPBACK, CannotStart
from piecework.server.embedded.installer import cache_directory, refuse_long_path
from piecework.server.embedded.postgres import (
    MAJOR_VERSION,
    UNPRIVILEGED_USER,
    refuse_other_version,
)
from piecework.server.embedded.services import refuse_home_in_use

_INSTALL_BYTES = 500 * MEGABYTE
_HOME_BYTES = 200 * MEGABYTE
_MIN_NATS_VERSION = (2, 9)
_VERSION_SECONDS = 30


def check_up(environment: Mapping[str, str], home: Path, port: int) -> Iterator[CheckResult]:
    own = {name: PLACEHOLDERS[name] for name in ("PIECEWORK_DATABASE_URL", "PIECEWORK_NATS_URL")}
    settings, results = read_settings({**environment, **own}, home)
    yield from results
    if ignored := [name for name in own if environment.get(name)]:
        yield warning(
            "Settings", f"`up` ignores {' and '.join(ignored)}. To use yours, run `serve`."
        )
    is_running = _is_running(home)
    yield _user()
    yield run_check("Home", lambda: _home(home, is_running))
    yield check_disk_space(home, _HOME_BYTES)
    yield check_port(LOOPBACK, port, may_be_ours=is_running)
    yield from _programs(environment)
    if settings.files_url:
        yield check_file_storage(settings, environment)
    yield from check_optional_parts(settings)


def _is_running(home: Path) -> bool:
    try:
        refuse_home_in_use(home)
    except CannotStart:
        return True
    return False


def _user() -> CheckResult:
    if os.geteuid() != 0:
        return ok("User", "It is not root.")
    try:
        pwd.getpwnam(UNPRIVILEGED_USER)
    except KeyError:
        lack = f'PostgreSQL does not run as root, and there is no user "{UNPRIVILEGED_USER}".'
        return fault("User", f"{lack} Add that user, or run Piecework as an ordinary one.")
    return ok("User", f'It is root, so PostgreSQL runs as "{UNPRIVILEGED_USER}".')


def _home(home: Path, is_running: bool) -> CheckResult:
    found = check_writable_folder("Home", home, "Choose another --home.")
    if found.status != "ok":
        return found
    refuse_other_version(home / "postgres")
    if is_running:
        return warning("Home", f"A marketplace runs in {home} now. A second needs another --home.")
    return found


def _programs(environment: Mapping[str, str]) -> Iterator[CheckResult]:
    notes: list[str] = []
    cache = cache_directory(environment, notes.append)
    yield from (warning("Cache", f"{note}.") for note in notes)
    search = os.pathsep.join([environment.get("PATH", os.defpath), "/usr/sbin"])
    postgres, nats = cache / f"postgresql-{MAJOR_VERSION}", cache / "nats-server"
    systems_nats = shutil.which("nats-server", path=search)
    if not (os.access(postgres, os.F_OK) and (systems_nats or os.access(nats, os.F_OK))):
        yield run_check("Cache", lambda: _cache(cache))
        yield check_disk_space(cache, _INSTALL_BYTES)
    yield _installed("PostgreSQL", postgres, "postgres", (int(MAJOR_VERSION),))
    if systems_nats:
        yield _runs(
            "NATS", Path(systems_nats), _MIN_NATS_VERSION, "Upgrade it, or take it off PATH."
        )
    else:
        yield _installed("NATS", nats, "nats-server", _MIN_NATS_VERSION)


def _cache(cache: Path) -> CheckResult:
    refuse_long_path(cache)
    return check_writable_folder("Cache", cache, "Set PIECEWORK_CACHE to a writable folder.")


def _installed(title: str, folder: Path, name: str, min_version: tuple[int, ...]) -> CheckResult:
    if not os.access(folder, os.F_OK):
        return ok(title, f"The first start installs it in {folder}, which needs the network.")
    return _runs(
        title, folder / "bin" / name, min_version, f"Delete {folder}, and it is installed anew."
    )


def _runs(title: str, program: Path, min_version: tuple[int, ...], fix: str) -> CheckResult:
    try:
        output = subprocess.check_output(
            [program, "--version"], stderr=subprocess.STDOUT, timeout=_VERSION_SECONDS
        )
    except (OSError, subprocess.SubprocessError):
        output = b""
    if not (found := re.search(r"\d+(\.\d+)+", output.decode(errors="replace"))):
        return fault(title, f"{program} does not run. {fix}")
    if tuple(map(int, found[0].split("."))) < min_version:
        least = ".".join(map(str, min_version))
        return fault(title, f"{program} is {found[0]}, and {least} or later is needed. {fix}")
    return ok(title, f"{program} is {found[0]}.")

"""Finding `nats-server`, or installing it without root."""

import os
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path

from piecework.server.embedded.cache import Cache, Installation, InstallFailed
from piecework.server.embedded.errors import CannotStart

_NAME = "nats-server"


def nats_program(cache: Cache, environment: Mapping[str, str]) -> Path:
    search = os.pathsep.join([environment.get("PATH", os.defpath), "/usr/sbin"])
    if found := shutil.which(_NAME, path=search):
        return Path(found).absolute()
    return cache.installed(_NAME, "NATS", _install) / "bin" / _NAME


def _install(installation: Installation) -> None:
    try:
        installation.from_conda_forge(f"{_NAME} >=2.9.10")
    except InstallFailed:
        try:
            _unpack_debian_package(installation)
        except (InstallFailed, FileNotFoundError) as failure:
            raise CannotStart(
                f"Could not get {_NAME} from conda-forge or apt: install version 2.9.10 or later "
                f"on your PATH (`apt install {_NAME}`, `brew install {_NAME}`) and try again."
            ) from failure


def _unpack_debian_package(installation: Installation) -> None:
    unpacked = installation.scratch / "unpacked"
    # Not in the cache, whose path may be long: apt takes a long working directory for "/".
    with tempfile.TemporaryDirectory(prefix="piecework-apt-") as temporary:
        state = Path(temporary)
        apt = _private_apt(state)
        installation.run(*apt, "update")
        installation.run(*apt, "download", _NAME, directory=state)
        installation.run("dpkg-deb", "--extract", *map(str, state.glob("*.deb")), str(unpacked))
    programs = installation.staged / "bin"
    programs.mkdir(parents=True, exist_ok=True)
    (unpacked / "usr/sbin" / _NAME).replace(programs / _NAME)


def _private_apt(state: Path) -> list[str]:
    """apt-get with the system's sources and keys, but with its own state and none of the hooks."""
    (state / "lists/partial").mkdir(parents=True)
    (state / "apt.conf").write_text(
        "#clear APT::Update::Pre-Invoke;\n"
        "#clear APT::Update::Post-Invoke;\n"
        "#clear APT::Update::Post-Invoke-Success;\n"
    )
    directories = [f"-oDir::State::Lists={state / 'lists'}", f"-oDir::Cache={state}"]
    return ["apt-get", "--quiet", f"--config-file={state / 'apt.conf'}", *directories]

"""Finding `nats-server`, or installing it without root."""

import os
import shutil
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
    scratch = installation.scratch
    apt = _private_apt(scratch)
    installation.run(*apt, "update")
    installation.run(*apt, "download", _NAME)
    installation.run("dpkg-deb", "--extract", *map(str, scratch.glob("*.deb")), "unpacked")
    programs = installation.staged / "bin"
    programs.mkdir(parents=True, exist_ok=True)
    (scratch / "unpacked/usr/sbin" / _NAME).replace(programs / _NAME)


def _private_apt(scratch: Path) -> list[str]:
    """apt-get with the system's sources and keys, but with its own state and none of the hooks."""
    (scratch / "lists/partial").mkdir(parents=True)
    (scratch / "apt.conf").write_text(
        "#clear APT::Update::Pre-Invoke;\n"
        "#clear APT::Update::Post-Invoke;\n"
        "#clear APT::Update::Post-Invoke-Success;\n"
    )
    state = [f"-oDir::State::Lists={scratch / 'lists'}", f"-oDir::Cache={scratch}"]
    return ["apt-get", "--quiet", "--config-file=apt.conf", *state]

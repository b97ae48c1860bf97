"""The saved login. The commands and the clients both find their URL and key here."""

import json
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path

from piecework.private_files import write_private
from piecework_schemas.errors import InvalidRequest

DEFAULT_URL = "http://127.0.0.1:8400"
_MAX_BYTES = 65_536


@dataclass(frozen=True)
class Login:
    url: str
    #: Empty where there is none, which is enough for the public catalog.
    api_key: str = field(repr=False)


def login_file(environment: Mapping[str, str]) -> Path:
    """The XDG specification says that a relative path is to be ignored."""
    folder = Path(environment.get("XDG_CONFIG_HOME", ""))
    usual = os.path.expanduser("~/.config")  # noqa: PTH111  Path's raises for a user with no home.
    return (folder if folder.is_absolute() else Path(usual)) / "piecework" / "login.json"


def effective_login(
    environment: Mapping[str, str], url: str | None = None, api_key: str | None = None
) -> Login:
    """Each of the two is the argument, or else the environment's, or else the saved one.

    A saved key goes only to the address that it was saved with. An empty `api_key` means none.
    """
    url = (url or environment.get("PIECEWORK_URL", "")).strip()
    if api_key is None:
        api_key = environment.get("PIECEWORK_API_KEY", "").strip() or None
    saved = None if url and api_key is not None else read_login(login_file(environment))
    if saved and (not url or is_same_address(url, saved.url)):
        return Login(saved.url, saved.api_key if api_key is None else api_key)
    return Login(url or DEFAULT_URL, api_key or "")


def is_same_address(one: str, other: str) -> bool:
    return one.rstrip("/") == other.rstrip("/")


def read_login(file: Path) -> Login | None:
    try:
        with file.open("rb") as opened:
            saved = json.loads(opened.read(_MAX_BYTES))
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as fault:
        raise InvalidRequest(
            f"The saved login, {file}, cannot be read: {fault.strerror}."
        ) from None
    except (ValueError, RecursionError):
        saved = None
    match saved:
        case {"url": str(url), "api_key": str(api_key)} if url:
            return Login(url, api_key)
    raise InvalidRequest(f"The saved login, {file}, is damaged. Run: piecework login URL")


def save_login(file: Path, login: Login) -> None:
    try:
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_private(file, json.dumps(asdict(login), indent=2) + "\n")
    except OSError as fault:
        raise InvalidRequest(f"The login cannot be saved in {file}: {fault.strerror}.") from None

"""The saved login. Commands use the URL and key in the environment, or else the saved ones."""

import json
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path

from piecework.private_files import write_private
from piecework_schemas.errors import InvalidRequest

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


def effective_login(environment: Mapping[str, str]) -> Login:
    """A saved key goes only to the address that it was saved with."""
    from piecework.sdk.client.config import DEFAULT_URL

    url, key = (environment.get(f"PIECEWORK_{name}", "").strip() for name in ("URL", "API_KEY"))
    saved = None if url and key else read_login(login_file(environment))
    if saved and (not url or is_same_address(url, saved.url)):
        return Login(saved.url, key or saved.api_key)
    return Login(url or DEFAULT_URL, key)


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

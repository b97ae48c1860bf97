"""Which distribution is installed: the full one, or the SDK, which has no server."""

from importlib.util import find_spec

from piecework_schemas.errors import InvalidRequest


def has_server() -> bool:
    return find_spec("piecework.server") is not None


def installed_version() -> str:
    from importlib.metadata import version

    return version("piecework" if has_server() else "piecework-sdk")


def require_full_install(feature: str) -> None:
    if not has_server():
        raise InvalidRequest(
            f"{feature} needs the full install, with the server, and this is only the SDK. "
            "Install Piecework's main wheel or git URL into another virtual environment."
        )

"""The health check for unknown or misspelt PIECEWORK_ environment variables."""

from collections.abc import Iterator, Mapping
from difflib import get_close_matches

from piecework.cli.doctor.results import CheckResult, fault, warning
from piecework.cli.install import has_server
from piecework_schemas.errors import quoted

_PREFIX = "PIECEWORK_"
#: The variables that the command, the SDK and the examples read. docs/settings.md is written from
#: these comments.
_OTHER_VARIABLES = (
    # Clients and agents
    #: The marketplace's address, by default `http://127.0.0.1:8400`, and your key.
    "PIECEWORK_URL",
    "PIECEWORK_API_KEY",
    #: [The kit's](kit.md) model, its OpenAI-compatible endpoint, and that endpoint's key.
    "PIECEWORK_AGENT_MODEL",
    "PIECEWORK_AGENT_MODEL_URL",
    "PIECEWORK_AGENT_MODEL_KEY",
    #: `0` for a model without tool calls.
    "PIECEWORK_AGENT_MODEL_TOOLS",
    #: The folder that the example operations check may touch.
    "PIECEWORK_OPERATIONS_ROOT",
    #: Where `up` installs PostgreSQL and NATS: by default `~/.cache/piecework`, or
    #: `/var/cache/piecework` for root.
    "PIECEWORK_CACHE",
)


def known_variables() -> set[str]:
    if not has_server():
        return set(_OTHER_VARIABLES)
    from piecework.server.settings import Settings

    return {*_OTHER_VARIABLES, *(_PREFIX + name.upper() for name in Settings.__struct_fields__)}


def unknown_variables(environment: Mapping[str, str]) -> Iterator[CheckResult]:
    """One that resembles no setting is only a warning: Kubernetes, for one, sets some."""
    known = known_variables()
    endings = [name.removeprefix(_PREFIX) for name in sorted(known)]
    for name in sorted(environment.keys() - known):
        if not name.upper().startswith(_PREFIX):
            continue
        ignored = f"{quoted(name)} is not a setting, so it does nothing."
        if near := get_close_matches(name.upper().removeprefix(_PREFIX), endings, 1, 0.8):
            yield fault("Variables", f"{ignored} Did you mean {_PREFIX}{near[0]}?")
        else:
            yield warning("Variables", ignored)

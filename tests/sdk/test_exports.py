"""The names that `import piecework` promises."""

import subprocess
import sys

import pytest

import piecework

NAMES = """
    Agent AgentError AsyncClient BudgetExceeded Client Conflict Context Event File Forbidden
    InsufficientFunds InvalidInput InvalidManifest InvalidRequest Meter Money NoAgentAvailable
    NoPlan NotFound PieceworkError Price PriceAboveCap Quote Task TaskRequest TooLarge TryLater
    Unauthenticated Unreachable
"""


def modules_after(code):
    command = [sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"]
    return set(subprocess.check_output(command, text=True).split())


def test_the_public_names_are_exactly_these():
    assert piecework.__all__ == dir(piecework) == NAMES.split()
    assert [getattr(piecework, name).__name__ for name in piecework.__all__] == NAMES.split()
    with pytest.raises(AttributeError):
        piecework.Instance  # noqa: B018


def test_no_public_name_loads_the_server():
    loaded = modules_after("from piecework import *")
    assert not loaded & {"piecework.server", "litestar", "sqlalchemy", "asyncpg"}


def test_declaring_an_agent_loads_no_network_library():
    assert not modules_after("from piecework import Agent") & {"httpx", "nats", "aiohttp"}

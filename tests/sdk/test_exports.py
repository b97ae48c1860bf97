"""The names that `import piecework` promises."""

import inspect
import subprocess
import sys

import pytest

import piecework

NAMES = """
    Agent AgentError AsyncClient BudgetExceeded Client Conflict Context Event File Forbidden
    InsufficientFunds InvalidInput InvalidManifest InvalidRequest Money NoAgentAvailable
    NoPlan NotFound PieceworkError PriceAboveCap Quote Task TaskRequest TooLarge Toolkit TryLater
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


def test_each_async_method_takes_what_the_blocking_one_does():
    for name in vars(piecework.AsyncClient).keys() - {"aclose"}:
        if not name.startswith("_"):
            ours, theirs = (
                getattr(each, name) for each in (piecework.AsyncClient, piecework.Client)
            )
            assert inspect.signature(ours).parameters == inspect.signature(theirs).parameters


def test_no_public_name_loads_the_server():
    loaded = modules_after("from piecework import *")
    assert not loaded & {"piecework.server", "litestar", "sqlalchemy", "asyncpg"}


def test_declaring_an_agent_loads_no_network_library():
    assert not modules_after("from piecework import Agent") & {"httpx", "nats", "aiohttp"}

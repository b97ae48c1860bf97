import shutil
from contextlib import AsyncExitStack
from functools import partial

import pytest
from argon2 import PasswordHasher, profiles
from playwright.async_api import async_playwright, expect

from tests.harness.browsers import browsing, reading

#: Without these it calls on its maker's servers at every start.
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


@pytest.fixture(autouse=True)
def cheap_hashes(monkeypatch):
    """A real one takes 64 MiB, and is slow on purpose."""
    hasher = partial(PasswordHasher.from_parameters, profiles.CHEAPEST)
    monkeypatch.setattr("piecework.server.accounts.passwords.PasswordHasher", hasher)


@pytest.fixture(scope="session")
async def chromium():
    names = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")
    if not (program := next(filter(None, map(shutil.which, names)), None)):
        pytest.fail("These tests need Chromium on PATH. On Debian: sudo apt-get install chromium")
    expect.set_options(timeout=30_000)
    async with (
        async_playwright() as playwright,
        await playwright.chromium.launch(executable_path=program, args=OFFLINE) as browser,
    ):
        yield browser


@pytest.fixture
async def visits(deployment):
    async with AsyncExitStack() as stack:
        yield stack


@pytest.fixture
def browse(chromium, visits):
    """`await browse(market, party)` is a page in Chromium, signed in if a party is given."""
    return lambda *who, **options: visits.enter_async_context(browsing(chromium, *who, **options))


@pytest.fixture
def read(visits):
    """`await read(market, party)` is the same with no browser, and much quicker."""
    return lambda *who: visits.enter_async_context(reading(*who))

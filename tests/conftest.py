"""Real PostgreSQL and NATS for the whole run, and a database as good as new for each test."""

import asyncio
import gc
import logging
import os
import re
import signal
import time
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from itertools import count
from pathlib import Path
from random import Random
from urllib.parse import urlsplit

import asyncpg
import pytest
from sqlalchemy.ext.asyncio import create_async_engine

from piecework.server.db.database import Database
from piecework.server.embedded.services import embedded_services
from tests.harness.databases import Reused, SharedStatements
from tests.harness.endpoints import endpoint_host
from tests.harness.servers import Deployment

#: Variables of whoever runs the tests that would change what the product or its libraries do.
FOREIGN_VARIABLES = re.compile(
    r"PIECEWORK_(?!CACHE$|TEST_FILES$).*|(AWS|OPENAI|OTEL|STRIPE)_.*|PG[A-Z]+|COLUMNS|LINES"
)
DAY_SECONDS = 86_400
MIDNIGHT_MARGIN_SECONDS = 20
#: None of its first 200 draws picks a trusted listing's result for a cross-check.
CROSS_CHECK_SEED = 118_261


def pytest_configure():
    """Make the run the same however it was started.

    A shell starts a background job with SIGINT ignored, and `nohup` ignores SIGHUP. The commands
    that the tests start would inherit that.
    """
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN:
        signal.signal(signal.SIGHUP, lambda *_: None)  # A handler is not inherited.
    for name in list(filter(FOREIGN_VARIABLES.fullmatch, os.environ)):
        del os.environ[name]


def pytest_collection():
    """The garbage collector would go through every imported library again and again."""
    gc.disable()


def pytest_collection_finish():
    gc.freeze()
    gc.set_threshold(50_000)
    gc.enable()


@pytest.fixture(scope="session", autouse=True)
def statements_compiled_once():
    """A server compiles each statement once in its life, and here that life is one test."""
    engine = partial(create_async_engine, execution_options={"compiled_cache": SharedStatements()})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("piecework.server.db.database.create_async_engine", engine)
        yield


@pytest.fixture(scope="session", autouse=True)
def seeded_cross_checks():
    """Cross-checks have a generator of their own, which no argument of a server seeds."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("piecework.server.engine.rivals.Random", partial(Random, CROSS_CHECK_SEED))
        yield


@pytest.fixture
def no_automatic_examples(monkeypatch):
    """For a test that would be upset by a run of a listing's examples that it did not ask for."""
    monkeypatch.setattr("piecework.server.oversight.example_runs.ExampleRuns._due", lambda _: [])


@pytest.fixture(scope="session", autouse=True)
def no_saved_login(tmp_path_factory):
    """No command finds the login of whoever runs the tests."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.mktemp("config")))
        yield


@pytest.fixture(scope="session")
def outside_files():
    """The folder with `corpus` and `stripe`: other people's files, which are not kept here."""
    if not (folder := os.environ.get("PIECEWORK_TEST_FILES")):
        pytest.skip("PIECEWORK_TEST_FILES does not name a folder with corpus/ and stripe/")
    return Path(folder)


@pytest.fixture(scope="session")
def services(tmp_path_factory):
    with embedded_services(tmp_path_factory.mktemp("home"), print) as running:
        yield running


@pytest.fixture(scope="session")
async def new_database(services, tmp_path_factory):
    """Makes a database that a server has set up; or an empty one, given `template0`."""
    admin, numbers = await asyncpg.connect(services.database_url), count()
    address = services.database_url.rpartition("/")[0]

    @asynccontextmanager
    async def made(template="prepared"):
        name = f"test_{next(numbers)}"
        await admin.execute(f"CREATE DATABASE {name} TEMPLATE {template}")
        try:
            yield f"{address}/{name}"
        finally:
            await admin.execute(f"DROP DATABASE {name} WITH (FORCE)")

    # Each test opens some ten connections, and each would stretch the password 4,096 times.
    password = urlsplit(services.database_url).password
    await admin.execute(f"SET scram_iterations = 1; ALTER USER CURRENT_USER PASSWORD '{password}'")
    await admin.execute("CREATE DATABASE prepared")
    async with AsyncExitStack() as stack:
        home = tmp_path_factory.mktemp("prepared")
        await Deployment(services, f"{address}/prepared", None, home, stack).start()
    # Each test's first server makes the secret key, as a test may have a NATS seed of its own.
    prepared = await asyncpg.connect(f"{address}/prepared")
    await prepared.execute(
        "UPDATE deployment SET secret = sha256(secret), sealed_key = NULL, "
        "has_sealed_secrets = false"
    )
    await prepared.close()
    yield made
    await admin.close()


@pytest.fixture(scope="session")
async def reused(new_database):
    yield (database := Reused(new_database))
    await database.drop()


@pytest.fixture
async def within_one_day():
    """Budgets, usage and statements turn at midnight UTC, so no test starts just before it."""
    if (seconds_left := -time.time() % DAY_SECONDS) < MIDNIGHT_MARGIN_SECONDS:
        await asyncio.sleep(seconds_left)


@pytest.fixture
async def deployment(services, reused, tmp_path, within_one_day):
    """Starts servers on one database. Afterwards its books must balance, with no error logged."""
    errors, url = _Errors(), await reused.take()
    logging.getLogger("piecework.server").addHandler(errors)
    async with AsyncExitStack() as unless_sound:
        unless_sound.push_async_callback(reused.drop)
        async with endpoint_host() as host, AsyncExitStack() as stack:
            patch = stack.enter_context(pytest.MonkeyPatch.context())
            patch.setattr(Database, "connect", lambda database: reused.spares.connect(database))
            yield (deployment := Deployment(services, url, host, tmp_path, stack))
            with reused.spares.keeping():
                await stack.aclose()
        logging.getLogger("piecework.server").removeHandler(errors)
        if not deployment.is_sabotaged:
            assert await reused.problems() == []
            assert errors.messages == []
            await reused.give_back()
            unless_sound.pop_all()


@pytest.fixture
async def market(deployment):
    return await deployment.start()


@pytest.fixture
async def sql(deployment):
    connection = await asyncpg.connect(deployment.database_url)
    yield connection
    await connection.close()


@pytest.fixture
async def seller(market):
    return await market.account("acme")


@pytest.fixture
async def rival(market):
    return await market.account("rival")


@pytest.fixture
async def customer(market):
    return await market.account("alice", credit="1.00")


class _Errors(logging.Handler):
    def __init__(self):
        super().__init__(logging.ERROR)
        self.messages = []

    def emit(self, record):
        self.messages.append(self.format(record))

"""A server never uses a NATS on which a stranger could read agents' work."""

import asyncio
import os
from contextlib import asynccontextmanager

import pytest

from piecework.server.embedded.daemon import Progress
from piecework.server.embedded.installer import Cache, cache_directory
from piecework.server.embedded.nats import account_seed, nats_program
from piecework_schemas.errors import PieceworkError
from tests.cli.test_doctor import doctor, has
from tests.harness import eventually
from tests.harness.servers import end, free_port

GUESTS = 'authorization {users: [{user: "guest", password: "guest"}]}\n'


@asynccontextmanager
async def nats_on(port, config):
    program = nats_program(Cache(cache_directory(os.environ, print), Progress(print)), os.environ)
    options = ("--addr=127.0.0.1", f"--port={port}", f"--config={config}")
    process = await asyncio.create_subprocess_exec(
        program, *options, stderr=asyncio.subprocess.PIPE
    )
    try:
        await process.stderr.readuntil(b"Server is ready")
        yield
    finally:
        await end(process)


async def test_without_a_seed_nothing_starts_or_is_migrated(deployment, new_database):
    async with new_database("template0") as url:
        settings = {"database_url": url, "nats_account_seed": None}
        with pytest.raises(PieceworkError, match=r"SEED is not set.*piecework nats-config"):
            await deployment.start(**settings)
        report = await doctor("serve", 1, **deployment.settings(**settings).to_environment())
    has(report, "fault NATS: .*SEED is not set.*nats-config", "ok Tables: There are none yet")


@pytest.mark.parametrize(
    ("config", "login"),
    [("debug: false\n", ""), (f"{GUESTS}no_auth_user: guest\n", ""), (GUESTS, "guest:guest@")],
    ids=["open", "a default user", "one password for all"],
)
async def test_a_seed_is_not_enough_where_a_node_ignores_it(
    deployment, services, tmp_path, config, login
):
    (tmp_path / "open.conf").write_text(config)
    async with nats_on(port := free_port(), tmp_path / "open.conf"):
        nodes = f"{services.nats_url},nats://{login}127.0.0.1:{port}"
        with pytest.raises(PieceworkError, match=r"NATS lets in a client.*nats-config"):
            await deployment.start(nats_url=nodes)
        report = await doctor("serve", 1, **deployment.settings(nats_url=nodes).to_environment())
    has(report, "fault NATS: NATS lets in a client")


async def test_a_nats_that_comes_back_without_its_configuration_is_not_used(
    deployment, tmp_path, caplog
):
    seed, port = account_seed(tmp_path), free_port()
    (tmp_path / "open.conf").write_text("debug: false\n")
    async with nats_on(port, tmp_path / "nats.conf"):
        market = await deployment.start(nats_url=f"nats://127.0.0.1:{port}", nats_account_seed=seed)
    async with nats_on(port, tmp_path / "open.conf"):
        await eventually(lambda: "NoLoginRequired" in caplog.text)
        assert not await market.is_healthy()
    async with nats_on(port, tmp_path / "nats.conf"):
        await eventually(market.is_healthy)
        await market.stop()

"""Issued credentials, judged by a real nats-server."""

import asyncio
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta

import nats
import pytest

from piecework.sdk.agent.nats_connection import login_options
from piecework.server.bus.authority import Authority, new_deployment
from piecework.server.embedded.services import embedded_services
from piecework_schemas import limits

PATIENCE_SECONDS = 30


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    with embedded_services(tmp_path_factory.mktemp("home"), print) as services:
        yield services


@pytest.fixture
def authority(servers):
    return Authority(servers.nats_account_seed)


@pytest.fixture
async def platform(servers, authority):
    async with connected(servers, authority.issue_unlimited("platform")) as (connection, _):
        yield connection


@asynccontextmanager
async def connected(servers, user, **options):
    """A connection, and a queue of the errors that the server sends it."""
    errors = asyncio.Queue()
    connection = nats.NATS()
    options |= login_options(user.jwt, user.seed) if user else {}
    try:
        await connection.connect(
            servers.nats_url, allow_reconnect=False, error_cb=errors.put, **options
        )
        yield connection, errors
    finally:
        await connection.close()


async def next_error(errors):
    return str(await asyncio.wait_for(errors.get(), PATIENCE_SECONDS))


def from_now(seconds):
    return datetime.now(UTC) + timedelta(seconds=seconds)


def agent(authority, *, publish=("from.a.>",), subscribe=("to.a.>",), expires_at=None):
    expires_at = expires_at or from_now(600)
    return authority.issue("a", publish=publish, subscribe=subscribe, expires_at=expires_at)


async def assert_refused(servers, user):
    with pytest.raises(nats.errors.Error, match="Authorization Violation"):
        async with connected(servers, user):
            pass


async def test_a_user_talks_with_the_platform_on_its_own_subjects(servers, authority, platform):
    results = await platform.subscribe("from.>")
    await platform.flush()
    async with connected(servers, agent(authority)) as (connection, _):
        work = await connection.subscribe("to.a.work")
        await connection.publish("from.a.ready", b"ready")
        assert (await results.next_msg(PATIENCE_SECONDS)).data == b"ready"
        await platform.publish("to.a.work", b"work")
        assert (await work.next_msg(PATIENCE_SECONDS)).data == b"work"


async def test_what_a_user_publishes_elsewhere_reaches_nobody(servers, authority, platform):
    results = await platform.subscribe("from.>")
    await platform.flush()
    async with connected(servers, agent(authority)) as (connection, errors):
        await connection.publish("from.b.result", b"foreign")
        await connection.publish("from.a.result", b"own")
        assert 'permissions violation for publish to "from.b.result"' in await next_error(errors)
    assert (await results.next_msg(PATIENCE_SECONDS)).data == b"own"


@pytest.mark.parametrize("subject", ["to.b.work", "to.*.work", ">"])
async def test_a_user_cannot_subscribe_elsewhere(servers, authority, subject):
    async with connected(servers, agent(authority)) as (connection, errors):
        await connection.subscribe(subject)
        assert "permissions violation for subscription" in await next_error(errors)


async def test_empty_lists_allow_nothing(servers, authority):
    user = agent(authority, publish=[], subscribe=[])
    async with connected(servers, user) as (connection, errors):
        await connection.publish("from.a.result", b"")
        assert "permissions violation for publish" in await next_error(errors)
        await connection.subscribe("to.a.work")
        assert "permissions violation for subscription" in await next_error(errors)


def test_one_string_is_not_taken_for_a_list_of_subjects(authority):
    with pytest.raises(TypeError, match="list of strings"):
        agent(authority, publish="from.a.>")


async def test_a_user_is_cut_off_at_expiry(servers, authority):
    closed = asyncio.Event()

    async def on_close():
        closed.set()

    user = agent(authority, expires_at=from_now(3))
    async with connected(servers, user, closed_cb=on_close) as (connection, _):
        await asyncio.wait_for(closed.wait(), PATIENCE_SECONDS)
        assert "authentication expired" in str(connection.last_error)


@pytest.mark.parametrize("year", [1969, 1970, 2020])
async def test_an_expired_user_is_refused(servers, authority, year):
    await assert_refused(servers, agent(authority, expires_at=datetime(year, 1, 1, tzinfo=UTC)))


async def test_no_credentials_are_refused(servers):
    await assert_refused(servers, None)


async def test_a_user_of_another_deployment_is_refused(servers):
    await assert_refused(servers, Authority(new_deployment().account_seed).issue_unlimited("x"))


async def test_the_largest_message_is_delivered(platform):
    large = await platform.subscribe("large")
    await platform.publish("large", bytes(limits.NATS_MESSAGE_BYTES))
    assert len((await large.next_msg(PATIENCE_SECONDS)).data) == limits.NATS_MESSAGE_BYTES


def test_a_bad_seed_is_refused_in_plain_words():
    seed = new_deployment().account_seed
    mistyped = seed[:20] + ("A" if seed[20] != "A" else "B") + seed[21:]
    of_a_user = Authority(seed).issue_unlimited("x").seed
    for bad in ["", "nonsense", "sé", seed[:-1], seed + "AAAAAA", mistyped, of_a_user]:
        with pytest.raises(ValueError, match="not a NATS account seed"):
            Authority(bad)

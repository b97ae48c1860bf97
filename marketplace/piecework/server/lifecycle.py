"""Start-up and shutdown: the order in which the parts start, and their periodic jobs."""

import logging
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from random import Random

from piecework.server.accounts import accounts
from piecework.server.billing.stripe import require_same_mode
from piecework.server.bus.connection import require_confined
from piecework.server.clock import Clock
from piecework.server.db import encryption, schema
from piecework.server.db.database import reachable
from piecework.server.db.deployment import establish
from piecework.server.dictionary import proposals
from piecework.server.engine import quotes
from piecework.server.imports import reviews
from piecework.server.jobs import BackgroundJobs
from piecework.server.marketplace import Marketplace
from piecework.server.settings import Settings

log = logging.getLogger(__name__)

_CLEAR_SECONDS = 600
_REENCRYPT_SECONDS = 60


@asynccontextmanager
async def open_marketplace(
    settings: Settings, clock: Clock, random: Random, listens_at: str = ""
) -> AsyncIterator[Marketplace]:
    await require_confined(settings)
    async with AsyncExitStack() as stack:
        database = await stack.enter_async_context(reachable(settings.database_url))
        async with (
            database.primary.watched(lets_replica_lag=True),
            database.transaction() as connection,
        ):
            await schema.upgrade(connection)
            deployment = await establish(connection, settings, clock.now())
            await require_same_mode(connection, settings.stripe_key)
            await accounts.establish_operator(connection, clock.now())
        await stack.enter_async_context(database.primary.watched())
        marketplace = Marketplace(settings, database, deployment, clock, random, listens_at)
        await _start(marketplace, stack)
        yield marketplace


async def _start(market: Marketplace, stack: AsyncExitStack) -> None:
    """`stack` stops everything that is started here, in reverse order."""
    market.monitor.open(stack)
    await stack.enter_async_context(market.outbound)
    await market.models.start(stack)
    stack.push_async_callback(market.bus.close)
    await market.bus.connect(market.process_id)
    await market.stripe.start(stack)
    stack.push_async_callback(market.dictionary.checker.close)
    stack.push_async_callback(_hand_over, market)
    background = BackgroundJobs()
    stack.push_async_callback(background.close)

    background.spawn(market.clock.watch_for_stalls())
    market.monitor.start(background)
    await market.cache.start(background)
    await market.shared.start()
    await market.recovery.start(stack, background)
    await market.nats_transport.start(background)
    async with market.cache.change() as change:
        await proposals.add_starter_fields(change, market.dictionary, market.clock.now())
        await market.members.retire_old_operator_keys(change)
    await market.waiting_imports.settle(market.cache, market.clock.now())
    await market.reputation.start(background)
    await market.accuracy.start(background)
    await market.file_access.start(stack, background)
    await market.notes.start(background)
    await market.search.start(background)
    market.webhooks.start(background)
    market.mail.start(background)
    market.journal.start(background)
    market.conversations.start(background)
    await market.streams.start(background)
    await market.watcher.start(market.signals, background)
    market.comparisons.start(background)
    market.case_probes.start(background)
    await market.long_work.start(background)
    await market.runner.start(background)
    await market.prober.start(background)
    await market.unkeyed_orders.start(background)
    _start_periodic_jobs(market, background)


def _start_periodic_jobs(market: Marketplace, background: BackgroundJobs) -> None:
    """Every process runs them, and each job makes sure that its work is done once."""
    market.sign_in.start(background)
    market.keys.start(background)
    market.oauth_grants.start(background)
    market.example_runs.start(background, market.trials.run_version)
    market.rollouts.start(background)
    if market.stripe.api:
        market.stripe_inbox.start(background)
        market.card_refunds.start(background)
        market.charger.start(background)
        market.reconciler.start(background)
    market.payouts.start(background)
    market.bulk_refunds.start(background)
    market.automatic_quarantines.start(background)
    market.renewals.start(background)
    market.price_rises.start(background)
    market.statements.start(background)
    market.reports.start(background)
    market.alerts.start(background)
    market.outages.start(background)
    market.scheduler.start(background)
    market.checker_payments.start(background)
    market.cross_checks.start(background)
    market.retention.start(background)
    market.erasure.start(background)
    market.batch_runner.start(background)
    market.key_sender.start(background)
    market.attempt_sums.start(background)
    background.every(_CLEAR_SECONDS, partial(_clear_expired, market), name="Marketplace._tidy")
    if market.deployment.is_rotating:
        background.every(
            _REENCRYPT_SECONDS, partial(_reencrypt, market), name="Marketplace._reseal"
        )


async def _hand_over(market: Marketplace) -> None:
    try:
        await market.runner.surrender()
        await market.nats_transport.send_acknowledgements()
        await market.reputation.share()
        await market.keys.last_uses.save()
    except Exception as error:
        log.warning("Could not hand over (%r). Tasks move when the lease runs out.", error)


async def _reencrypt(market: Marketplace) -> None:
    """During a key rotation, servers that have not restarted still encrypt with the old key."""
    async with market.database.transaction() as connection:
        await encryption.reencrypt_all(connection, market.cipher)


async def _clear_expired(market: Marketplace) -> None:
    async with market.database.connection() as connection:
        await quotes.clear_expired(connection, market.clock.now())
        await reviews.clear_expired(connection, market.clock.now())

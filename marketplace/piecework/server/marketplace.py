"""One server process's parts, and how they are put together."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from random import Random

from sqlalchemy import select

from piecework.server.accounts import accounts
from piecework.server.accounts.authentication import Authenticator
from piecework.server.accounts.keys import ApiKeys
from piecework.server.accounts.sign_in import SignIn
from piecework.server.admission.controller import Admission
from piecework.server.admission.tickets import release_slot
from piecework.server.backups.recovery import RestoreRecovery
from piecework.server.billing.alerts import Alerts
from piecework.server.billing.contests import Contests
from piecework.server.billing.context import BillingContext
from piecework.server.billing.payouts.operations import Payouts
from piecework.server.billing.price_rises import PriceRises
from piecework.server.billing.reconciliation import Reconciler
from piecework.server.billing.refunds import Refunds
from piecework.server.billing.statements.monthly import Statements
from piecework.server.billing.statements.reports import Reports
from piecework.server.billing.stripe import StripeAccount, StripeInbox, require_same_mode
from piecework.server.billing.subscriptions.operations import Subscriptions
from piecework.server.billing.subscriptions.plans import Plans
from piecework.server.billing.subscriptions.renewals import Renewals
from piecework.server.billing.topups import TopUps
from piecework.server.bus.connection import Bus, require_confined
from piecework.server.bus.signals import Signals
from piecework.server.cache import ReplicatedCache
from piecework.server.catalog.catalog import Availability, Catalog
from piecework.server.catalog.credentials import CredentialVault
from piecework.server.catalog.listings import Listings
from piecework.server.catalog.publishing import Publisher
from piecework.server.catalog.reputation import Reputation
from piecework.server.clock import Clock
from piecework.server.db import encryption, schema
from piecework.server.db.database import Database, reachable
from piecework.server.db.deployment import Deployment, establish
from piecework.server.dictionary import proposals
from piecework.server.dictionary.dictionary import Dictionary
from piecework.server.dictionary.queries import FieldQueries
from piecework.server.engine import quotes
from piecework.server.engine.commands import TaskCommands
from piecework.server.engine.dispatch.dispatcher import Dispatcher
from piecework.server.engine.dispatch.http import HttpDispatcher
from piecework.server.engine.dispatch.nats_transport import NatsTransport
from piecework.server.engine.executor.deps import ExecutorDeps
from piecework.server.engine.executor.hiring import HireDeps
from piecework.server.engine.executor.rollback import FailedUndos
from piecework.server.engine.instrumentation import TaskRecorder
from piecework.server.engine.intake import Intake
from piecework.server.engine.journal import Journal
from piecework.server.engine.judge import Judge
from piecework.server.engine.orders import Orders, Submission
from piecework.server.engine.planner.goals.planner import GoalPlanner
from piecework.server.engine.planner.planner import Planner
from piecework.server.engine.runner import Runner
from piecework.server.engine.unkeyed_orders import UnkeyedOrders
from piecework.server.engine.watcher import Watcher
from piecework.server.files.access import FileAccess
from piecework.server.files.unfunded_quota import ROW_BYTES
from piecework.server.imports import reviews
from piecework.server.imports.credentials import UpstreamCredentials
from piecework.server.imports.imported_listings import ImportedListings, WaitingListings
from piecework.server.imports.importer import Importer
from piecework.server.imports.records import ImportHistory
from piecework.server.jobs import BackgroundJobs
from piecework.server.llm import Models
from piecework.server.memory.conversations import Conversations
from piecework.server.memory.customer_data import CustomerMemory
from piecework.server.memory.notes import Notes
from piecework.server.monitoring.metrics import Monitor
from piecework.server.oversight.activity import ListingActivity
from piecework.server.oversight.field_reviews import FieldReviews
from piecework.server.oversight.moderation import Moderation
from piecework.server.oversight.ratings import Ratings
from piecework.server.oversight.trials import Trials
from piecework.server.retention import Retention
from piecework.server.search.query import CatalogSearch
from piecework.server.settings import Settings
from piecework.server.shared_settings import SettingsStore
from piecework.server.tasks.attempt_sums import AttemptSums
from piecework.server.tasks.grants import Grants
from piecework.server.tasks.queries import TaskReader
from piecework.server.tasks.traces import Traces
from piecework.server.webhooks.events import Webhooks
from piecework_adapters.net.outbound import Outbound
from piecework_routing.ranking.router import Router
from piecework_schemas.errors import TryLater
from piecework_schemas.names import new_id
from piecework_schemas.tasks import Task

log = logging.getLogger(__name__)

_READINESS_SECONDS = 3
_TIDY_SECONDS = 600
_RESEAL_SECONDS = 60


class Marketplace:
    """Building one does no I/O. `open_marketplace` also starts it."""

    def __init__(
        self,
        settings: Settings,
        database: Database,
        deployment: Deployment,
        clock: Clock,
        random: Random,
    ) -> None:
        self.settings = settings
        self.database = database
        self.deployment = deployment
        self.cipher = deployment.cipher
        self.clock = clock
        self.process_id = new_id("process", clock.now())
        #: Whether `/health` may say yes.
        self.is_open = False

        self.outbound = Outbound(
            allow_private=settings.allow_private_endpoints, stalls=clock.stalls
        )
        self.bus = Bus(settings, deployment.id)
        self.signals = Signals(self.bus)
        self.admission = Admission(settings, database, clock)
        self.recorder = TaskRecorder()

        self.cache = ReplicatedCache(database, self.signals)
        self.shared = SettingsStore(settings, self.cache, clock)
        self.authenticator = Authenticator(database, self.cache, settings.operator_key)
        self.dictionary = Dictionary(self.cache)
        self.catalog = Catalog(self.cache, self.dictionary, self.cipher)
        self.publisher = Publisher(self.catalog, self.dictionary, self.outbound, self.shared)
        self.reputation = Reputation(database)
        self.router = Router(self.reputation.profiles, random)

        self.nats_transport = NatsTransport(self.bus, self.process_id, settings, clock, self.cache)
        self.availability = Availability(self.catalog, self.nats_transport.instances)
        self.planner = Planner(
            self.catalog,
            self.dictionary,
            self.router,
            self.availability,
            self.shared,
            database,
            clock,
        )
        self.models = Models(settings, clock.stalls)
        self.search = CatalogSearch(
            self.cache,
            self.catalog,
            self.dictionary,
            self.reputation.profiles,
            self.models,
            database,
        )
        self.judge = Judge(self.settings, self.shared, self.models, self.dictionary)
        self.grants = Grants(deployment.secret)
        self.file_access = FileAccess(settings, database, self.dictionary, clock)
        self.conversations = Conversations(database, self.catalog, clock)
        self.notes = Notes(database, self.models, clock)
        self.webhooks = Webhooks(settings, database, self.cipher, self.cache, self.outbound, clock)

        self.vault = CredentialVault(self.cipher, self.cache)
        http_dispatcher = HttpDispatcher(
            self.outbound, self.vault, clock, settings.capacity_wait_seconds
        )
        self.dispatcher = Dispatcher(
            self.nats_transport, http_dispatcher, clock, settings.capacity_wait_seconds
        )
        self.journal = Journal(database, self.signals, self.process_id, self.recorder)
        self.watcher = Watcher(database, self.authenticator)
        self.runner = Runner(self.process_id, self._executor_deps(), self.catalog, self.signals)
        self.intake = self._intake()
        self.commands = TaskCommands(
            database=database,
            signals=self.signals,
            dictionary=self.dictionary,
            file_access=self.file_access,
            watcher=self.watcher,
        )
        self.tasks = TaskReader(database)
        self.orders = Orders(database)
        self.traces = Traces(database)
        self.failed_undos = FailedUndos(database, clock)
        self.memory = CustomerMemory(database, self.catalog)
        instances = self.nats_transport.instances
        self.monitor = Monitor(
            self.process_id, database, self.bus, instances, self.runner, self.recorder, clock
        )
        self.unkeyed_orders = UnkeyedOrders(
            clock=clock,
            database=database,
            signals=self.signals,
            intake=self.intake,
            watcher=self.watcher,
        )

        self._build_catalog_operations()
        self._build_imports()
        self.stripe = StripeAccount(settings)
        self.stripe_inbox = StripeInbox(self.stripe, database, clock)
        billing = BillingContext(
            settings=settings,
            shared=self.shared,
            database=database,
            clock=clock,
            webhooks=self.webhooks,
            stripe=self.stripe,
        )
        self.topups = TopUps(billing)
        self.payouts = Payouts(billing)
        self.reconciler = Reconciler(billing, self.topups, self.payouts.transfers)
        self.plans = Plans(billing, self.catalog, self.cache)
        self.subscriptions = Subscriptions(billing, self.catalog, self.cache)
        self.renewals = Renewals(
            billing, self.catalog, self.availability, self.reputation.profiles, self.bus
        )
        self.refunds = Refunds(billing)
        self.contests = Contests(billing, self.refunds)
        self.price_rises = PriceRises(billing, self.catalog, self.cache)
        self.statements = Statements(billing, self.admission.heavy_jobs)
        self.reports = Reports(billing, self.admission.heavy_jobs)
        self.alerts = Alerts(billing)
        self.recovery = RestoreRecovery(billing, self.cache, self.payouts.books, deployment.id)
        self.retention = Retention(database, clock, self.shared, self.file_access)
        self.attempt_sums = AttemptSums(database, clock)

    def _build_catalog_operations(self) -> None:
        """What routes and pages call for accounts, fields, listings and oversight."""
        database, cache, clock = self.database, self.cache, self.clock
        catalog, dictionary = self.catalog, self.dictionary
        require_storage = self.file_access.unfunded.require
        self.accounts = accounts.Accounts(database, cache, clock, self.settings.currency)
        self.keys = ApiKeys(database, cache, clock, lambda owner: require_storage(owner, ROW_BYTES))
        self.sign_in = SignIn(
            self.settings, database, self.authenticator, clock, self.deployment.secret, release_slot
        )
        self.fields = FieldQueries(database, cache, dictionary)
        self.proposals = proposals.Proposals(cache, clock, dictionary, self.models, require_storage)
        self.field_reviews = FieldReviews(cache, clock, dictionary, catalog)
        self.listings = listings = Listings(
            database,
            cache,
            clock,
            catalog,
            self.publisher,
            self.availability,
            self.router,
            require_storage,
        )
        self.ratings = Ratings(database, cache, clock, catalog, self.reputation)
        self.trials = Trials(listings, dictionary, self.dispatcher, clock)
        self.activity = ListingActivity(
            database, clock, listings, self.nats_transport.instances, self.admission
        )
        self.moderation = Moderation(
            database, cache, clock, catalog, dictionary, self.reputation.profiles
        )

    async def start(self, stack: AsyncExitStack) -> None:
        """Whatever is started here is stopped by `stack`, in reverse."""
        self.monitor.open(stack)
        await stack.enter_async_context(self.outbound)
        await self.models.start(stack)
        stack.push_async_callback(self.bus.close)
        await self.bus.connect(self.process_id)
        await self.stripe.start(stack)
        stack.push_async_callback(self.dictionary.checker.close)
        stack.push_async_callback(self._hand_over)
        background = BackgroundJobs()
        stack.push_async_callback(background.close)

        background.spawn(self.clock.watch_for_stalls())
        self.monitor.start(background)
        await self.cache.start(background)
        await self.shared.start()
        await self.recovery.start(stack, background)
        await self.nats_transport.start(background)
        async with self.cache.change() as change:
            await proposals.add_starter_fields(change, self.dictionary, self.clock.now())
            await self.sign_in.retire_old_operator_keys(change)
        await self.reputation.start(background)
        await self.file_access.start(stack, background)
        await self.notes.start(background)
        await self.search.start(background)
        self.webhooks.start(background)
        self.journal.start(background)
        await self.watcher.start(self.signals, background)
        await self.runner.start(background)
        await self.unkeyed_orders.start(background)
        self._start_chores(background)

    def _start_chores(self, background: BackgroundJobs) -> None:
        """Every process runs them, and each chore sees to it that its work is done once."""
        self.sign_in.start(background)
        self.waiting_listings.start(background)
        if self.stripe.api:
            self.stripe_inbox.start(background)
            self.topups.refunds.start(background)
            self.reconciler.start(background)
        self.payouts.start(background)
        self.renewals.start(background)
        self.price_rises.start(background)
        self.statements.start(background)
        self.alerts.start(background)
        self.retention.start(background)
        self.attempt_sums.start(background)
        background.every(_TIDY_SECONDS, self._tidy, name="Marketplace._tidy")
        if self.deployment.is_rotating:
            background.every(_RESEAL_SECONDS, self._reseal, name="Marketplace._reseal")

    async def require_ready(self) -> None:
        """The readiness check. It raises unless the database, NATS and the file store work."""
        if not self.is_open:
            raise TryLater("The marketplace is starting or stopping.")
        if not self.bus.client.is_connected:
            raise TryLater("NATS is not answering.")
        await self.file_access.disk.require_results()
        async with asyncio.timeout(_READINESS_SECONDS), self.database.connection() as connection:
            await connection.execute(select(1))

    async def drain(self) -> None:
        """Let the tasks here end if they soon will, and answer all who still wait."""
        self.is_open = False
        await self.runner.drain(self.settings.drain_seconds)
        self.watcher.close()

    async def _hand_over(self) -> None:
        try:
            await self.runner.surrender()
            await self.nats_transport.send_acknowledgements()
            await self.reputation.share()
        except Exception as error:
            log.warning("Could not hand over (%r). Tasks move when the lease runs out.", error)

    async def _reseal(self) -> None:
        """A server that has yet to be restarted goes on encrypting with the old key."""
        async with self.database.transaction() as connection:
            await encryption.reencrypt_all(connection, self.cipher)

    async def _tidy(self) -> None:
        async with self.database.connection() as connection:
            await quotes.clear_expired(connection, self.clock.now())
            await reviews.clear_expired(connection, self.clock.now())

    def _executor_deps(self) -> ExecutorDeps:
        return ExecutorDeps(
            settings=self.settings,
            shared=self.shared,
            clock=self.clock,
            database=self.database,
            dictionary=self.dictionary,
            journal=self.journal,
            dispatcher=self.dispatcher,
            planner=self.planner,
            reputation=self.reputation,
            availability=self.availability,
            hire_deps=HireDeps(
                submit=self._submit_hire,
                watcher=self.watcher,
                authenticator=self.authenticator,
                clock=self.clock,
            ),
            grants=self.grants,
            file_access=self.file_access,
            judge=self.judge,
            conversations=self.conversations,
            notes=self.notes,
            webhooks=self.webhooks,
        )

    async def _submit_hire(self, submission: Submission) -> Task:
        """A hire comes over NATS, and so has passed no gate."""
        with (entry := self.admission.entry()):
            await entry.take_turn(submission.caller.account_id, "orders")
            return await self.intake.submit(submission)

    def _build_imports(self) -> None:
        history = ImportHistory(database=self.database, cipher=self.cipher, catalog=self.catalog)
        self.upstream_credentials = UpstreamCredentials(
            cache=self.cache,
            catalog=self.catalog,
            vault=self.vault,
            clock=self.clock,
            history=history,
        )
        self.importer = Importer(
            cache=self.cache,
            catalog=self.catalog,
            dictionary=self.dictionary,
            vault=self.vault,
            publisher=self.publisher,
            clock=self.clock,
            history=history,
            credentials=self.upstream_credentials,
            unfunded=self.file_access.unfunded,
            outbound=self.outbound,
        )
        self.import_reviews = reviews.ImportReviews(
            database=self.database, cipher=self.cipher, clock=self.clock, importer=self.importer
        )
        self.imported_listings = ImportedListings(
            database=self.database,
            cache=self.cache,
            dictionary=self.dictionary,
            credentials=self.upstream_credentials,
        )
        self.waiting_listings = WaitingListings(
            database=self.database,
            cache=self.cache,
            catalog=self.catalog,
            dictionary=self.dictionary,
            publisher=self.publisher,
            clock=self.clock,
            webhooks=self.webhooks,
            history=history,
        )

    def _goal_planner(self) -> GoalPlanner:
        return GoalPlanner(
            settings=self.settings,
            clock=self.clock,
            database=self.database,
            catalog=self.catalog,
            dictionary=self.dictionary,
            search=self.search,
            models=self.models,
            notes=self.notes,
            planner=self.planner,
        )

    def _intake(self) -> Intake:
        return Intake(
            settings=self.settings,
            clock=self.clock,
            database=self.database,
            cache=self.cache,
            catalog=self.catalog,
            availability=self.availability,
            planner=self.planner,
            goals=self._goal_planner(),
            judge=self.judge,
            admission=self.admission,
            conversations=self.conversations,
            file_access=self.file_access,
            journal=self.journal,
            runner=self.runner,
            watcher=self.watcher,
            signals=self.signals,
            recorder=self.recorder,
        )


@asynccontextmanager
async def open_marketplace(
    settings: Settings, clock: Clock, random: Random
) -> AsyncIterator[Marketplace]:
    await require_confined(settings)
    async with AsyncExitStack() as stack:
        database = await stack.enter_async_context(reachable(settings.database_url))
        async with database.transaction() as connection:
            await schema.upgrade(connection)
            deployment = await establish(connection, settings, clock.now())
            await require_same_mode(connection, settings.stripe_key)
            await accounts.establish_operator(connection, clock.now())
        marketplace = Marketplace(settings, database, deployment, clock, random)
        await marketplace.start(stack)
        yield marketplace

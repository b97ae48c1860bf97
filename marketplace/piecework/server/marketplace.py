"""One server process's parts, and how they are put together."""

import logging
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from random import Random

from piecework.server.background import Background
from piecework.server.backups import recovery
from piecework.server.billing.alerts import Alerts
from piecework.server.billing.contests import Contests
from piecework.server.billing.payouts import Payouts
from piecework.server.billing.price_rises import PriceRises
from piecework.server.billing.refunds import Refunds
from piecework.server.billing.renewals import Renewals
from piecework.server.billing.statements import Statements
from piecework.server.billing.stripe_account import StripeAccount, require_same_mode
from piecework.server.billing.subscriptions import Subscriptions
from piecework.server.billing.topups import TopUps
from piecework.server.bus.connection import Bus, require_confined
from piecework.server.bus.exchange import Exchange
from piecework.server.bus.signals import Signals
from piecework.server.clock import Clock
from piecework.server.doors.doors import Doors
from piecework.server.files.locker import Locker
from piecework.server.imports import reviews as import_reviews
from piecework.server.imports.importer import Importer
from piecework.server.imports.vault import Vault
from piecework.server.imports.waiting import WaitingListings
from piecework.server.load.admission import Admission
from piecework.server.market import accounts, proposals
from piecework.server.market.availability import Availability
from piecework.server.market.catalog import Catalog
from piecework.server.market.dictionary import Dictionary
from piecework.server.market.keyring import Keyring
from piecework.server.market.mirror import Mirror
from piecework.server.market.publishing import Publisher
from piecework.server.market.reputation import Reputation
from piecework.server.market.search.finder import Finder
from piecework.server.market.shared_settings import SettingsStore
from piecework.server.models import Models
from piecework.server.settings import Settings
from piecework.server.signin.reception import Reception
from piecework.server.store import schema, secrets
from piecework.server.store.database import Database, reachable
from piecework.server.store.deployment import Deployment, establish
from piecework.server.tasks import quotes
from piecework.server.tasks.attempt_sums import AttemptSums
from piecework.server.tasks.executor.courier import Courier
from piecework.server.tasks.executor.dialler import Dialler
from piecework.server.tasks.executor.facilities import Facilities
from piecework.server.tasks.executor.hiring import Agency
from piecework.server.tasks.grants import Grants
from piecework.server.tasks.intake import Intake
from piecework.server.tasks.journal import Journal
from piecework.server.tasks.judge import Judge
from piecework.server.tasks.memory.conversations import Conversations
from piecework.server.tasks.memory.notes import Notes
from piecework.server.tasks.planner.goals import GoalPlanner
from piecework.server.tasks.planner.planner import Planner
from piecework.server.tasks.retention import Retention
from piecework.server.tasks.runner import Runner
from piecework.server.tasks.submissions import Submission
from piecework.server.tasks.watching import Watcher
from piecework.server.telemetry.monitor import Monitor
from piecework.server.telemetry.recorder import Recorder
from piecework.server.webhooks.notices import Notices
from piecework_adapters.outbound import Outbound
from piecework_routing.router import Router
from piecework_schemas.names import new_id
from piecework_schemas.tasks import Task

log = logging.getLogger(__name__)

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
        self.seals = deployment.seals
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
        self.recorder = Recorder()
        self.monitor = Monitor(self)

        self.mirror = Mirror(database, self.signals)
        self.shared = SettingsStore(settings, self.mirror)
        self.keyring = Keyring(database, self.mirror, settings.operator_key)
        self.dictionary = Dictionary(self.mirror)
        self.catalog = Catalog(self.mirror, self.dictionary, self.seals)
        self.publisher = Publisher(self.catalog, self.dictionary, self.outbound, self.shared)
        self.reputation = Reputation(database)
        self.router = Router(self.reputation.profiles, random)

        self.exchange = Exchange(self.bus, self.process_id, settings, clock, self.mirror)
        self.availability = Availability(self.catalog, self.exchange.instances)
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
        self.finder = Finder(
            self.mirror,
            self.catalog,
            self.dictionary,
            self.reputation.profiles,
            self.models,
            database,
        )
        self.judge = Judge(self.settings, self.shared, self.models, self.dictionary)
        self.grants = Grants(deployment.secret)
        self.locker = Locker(settings, database, self.dictionary, clock)
        self.conversations = Conversations(database, self.catalog, clock)
        self.notes = Notes(database, self.models, clock)
        self.notices = Notices(settings, database, self.seals, self.mirror, self.outbound, clock)

        self.vault = Vault(self.seals, self.mirror)
        dialler = Dialler(self.outbound, self.vault, clock, settings.capacity_wait_seconds)
        self.courier = Courier(self.exchange, dialler, clock, settings.capacity_wait_seconds)
        self.journal = Journal(database, self.signals, self.process_id, self.recorder)
        self.watcher = Watcher(database, self.keyring)
        self.runner = Runner(self.process_id, self._facilities(), self.catalog, self.signals)
        self.intake = self._intake()

        self.reception = Reception(self)
        self.doors = Doors(self.signals)
        self.waiting_listings = WaitingListings(self)
        self.importer = Importer(self)
        self.stripe = StripeAccount(settings)
        self.topups = TopUps(self)
        self.payouts = Payouts(self)
        self.subscriptions = Subscriptions(self)
        self.renewals = Renewals(self)
        self.refunds = Refunds(self)
        self.contests = Contests(self)
        self.price_rises = PriceRises(self)
        self.statements = Statements(self)
        self.alerts = Alerts(self)
        self.retention = Retention(self)
        self.attempt_sums = AttemptSums(database, clock)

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
        background = Background()
        stack.push_async_callback(background.close)

        background.spawn(self.clock.watch_for_stalls())
        self.monitor.start(background)
        await self.mirror.start(background)
        await self.shared.start(self.clock.now())
        await recovery.start(self, stack, background)
        await self.exchange.start(background)
        async with self.mirror.change() as change:
            await proposals.add_starter_fields(change, self.dictionary, self.clock.now())
            await self.reception.retire_old_operator_keys(change)
        await self.reputation.start(background)
        await self.locker.start(stack, background)
        await self.notes.start(background)
        await self.finder.start(background)
        self.notices.start(background)
        self.journal.start(background)
        await self.watcher.start(self.signals, background)
        await self.runner.start(background)
        await self.doors.start(stack)
        self._start_chores(background)

    def _start_chores(self, background: Background) -> None:
        """Every process runs them, and each chore sees to it that its work is done once."""
        self.reception.start(background)
        self.waiting_listings.start(background)
        self.topups.start(background)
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

    async def drain(self) -> None:
        """Let the tasks here end if they soon will, and answer all who still wait."""
        self.is_open = False
        await self.runner.drain(self.settings.drain_seconds)
        self.watcher.close()

    async def _hand_over(self) -> None:
        try:
            await self.runner.surrender()
            await self.exchange.send_acknowledgements()
            await self.reputation.share()
        except Exception as error:
            log.warning("Could not hand over (%r). Tasks move when the lease runs out.", error)

    async def _reseal(self) -> None:
        """A server that has yet to be restarted goes on encrypting with the old key."""
        async with self.database.transaction() as connection:
            await secrets.reseal(connection, self.seals)

    async def _tidy(self) -> None:
        async with self.database.connection() as connection:
            await quotes.clear_expired(connection, self.clock.now())
            await import_reviews.clear_expired(connection, self.clock.now())

    def _facilities(self) -> Facilities:
        return Facilities(
            settings=self.settings,
            shared=self.shared,
            clock=self.clock,
            database=self.database,
            dictionary=self.dictionary,
            journal=self.journal,
            courier=self.courier,
            planner=self.planner,
            reputation=self.reputation,
            availability=self.availability,
            agency=Agency(
                submit=self._submit_hire,
                watcher=self.watcher,
                keyring=self.keyring,
                clock=self.clock,
            ),
            grants=self.grants,
            locker=self.locker,
            judge=self.judge,
            conversations=self.conversations,
            notes=self.notes,
            notices=self.notices,
        )

    async def _submit_hire(self, submission: Submission) -> Task:
        """A hire comes over NATS, and so has passed no gate."""
        with (entry := self.admission.entry()):
            await entry.take_turn(submission.caller.account_id, "orders")
            return await self.intake.submit(submission)

    def _goal_planner(self) -> GoalPlanner:
        return GoalPlanner(
            settings=self.settings,
            clock=self.clock,
            database=self.database,
            catalog=self.catalog,
            dictionary=self.dictionary,
            finder=self.finder,
            models=self.models,
            notes=self.notes,
            planner=self.planner,
        )

    def _intake(self) -> Intake:
        return Intake(
            settings=self.settings,
            clock=self.clock,
            database=self.database,
            mirror=self.mirror,
            catalog=self.catalog,
            availability=self.availability,
            planner=self.planner,
            goals=self._goal_planner(),
            judge=self.judge,
            admission=self.admission,
            conversations=self.conversations,
            locker=self.locker,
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

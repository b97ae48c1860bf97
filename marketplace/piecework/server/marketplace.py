"""The composition root: builds one server process's parts, and gives each what it needs.

Only routes, pages and start-up code see the whole `Marketplace`.
"""

import asyncio
from datetime import timedelta
from random import Random

from sqlalchemy import select

from piecework.server.accounts import accounts
from piecework.server.accounts.authentication import Authenticator
from piecework.server.accounts.delegation import Delegates
from piecework.server.accounts.invitations import Invitations
from piecework.server.accounts.keys import ApiKeys
from piecework.server.accounts.last_uses import LastUses
from piecework.server.accounts.login_changes import LoginChanges
from piecework.server.accounts.login_mail import LoginMail
from piecework.server.accounts.logins import Logins
from piecework.server.accounts.mail_outbox import MailOutbox
from piecework.server.accounts.members import Members
from piecework.server.accounts.second_factors import SecondFactors
from piecework.server.accounts.sign_in import SignIn
from piecework.server.admission.controller import Admission, HeavyJobs
from piecework.server.admission.tickets import release_slot
from piecework.server.answer_keys.case_probes import CaseProbes
from piecework.server.answer_keys.comparison_runs import ComparisonRuns
from piecework.server.answer_keys.comparisons import Comparisons
from piecework.server.answer_keys.sender import KeySender
from piecework.server.answer_keys.store import CaseStore
from piecework.server.backups.recovery import RestoreRecovery
from piecework.server.batches.estimator import Estimator
from piecework.server.batches.operations import Batches
from piecework.server.batches.results import BatchResults
from piecework.server.batches.row_tasks import RowTasks
from piecework.server.batches.runs import BatchRunner
from piecework.server.billing.alerts import Alerts
from piecework.server.billing.auto_topups.charger import Charger
from piecework.server.billing.auto_topups.operations import AutoTopUps
from piecework.server.billing.bulk_refunds import BulkRefunds
from piecework.server.billing.card_refunds import CardRefunds
from piecework.server.billing.checker_payments import CheckerPayments
from piecework.server.billing.contests import Contests
from piecework.server.billing.context import BillingContext
from piecework.server.billing.label_budgets import LabelBudgets
from piecework.server.billing.parties import BillingDetailsStore
from piecework.server.billing.payouts.operations import Payouts
from piecework.server.billing.price_rise_notices import PriceRises
from piecework.server.billing.reconciliation import Reconciler
from piecework.server.billing.refunds import Refunds
from piecework.server.billing.statements.by_label import LabelReports
from piecework.server.billing.statements.monthly import Statements
from piecework.server.billing.statements.reports import Reports
from piecework.server.billing.stripe import StripeAccount, StripeInbox
from piecework.server.billing.subscriptions.operations import Subscriptions
from piecework.server.billing.subscriptions.plans import Plans
from piecework.server.billing.subscriptions.renewals import Renewals
from piecework.server.billing.topups import TopUps
from piecework.server.bus.connection import Bus
from piecework.server.bus.signals import Signals
from piecework.server.cache import ReplicatedCache
from piecework.server.catalog.availability import Availability
from piecework.server.catalog.cases import CaseIndex
from piecework.server.catalog.catalog import Catalog
from piecework.server.catalog.checkers import CheckerChoice
from piecework.server.catalog.credentials import CredentialVault
from piecework.server.catalog.listings import Listings
from piecework.server.catalog.opinions import OpinionCache
from piecework.server.catalog.publishing import Publisher
from piecework.server.catalog.releases import Releases
from piecework.server.catalog.reputation import Reputation
from piecework.server.catalog.validation import ManifestValidator
from piecework.server.clock import Clock
from piecework.server.db.database import Database
from piecework.server.db.deployment import Deployment
from piecework.server.dictionary import proposals
from piecework.server.dictionary.dictionary import Dictionary
from piecework.server.dictionary.queries import FieldQueries
from piecework.server.engine.commands import TaskCommands
from piecework.server.engine.dispatch.dispatcher import Dispatcher
from piecework.server.engine.dispatch.http import HttpDispatcher
from piecework.server.engine.dispatch.long_work import LongWork
from piecework.server.engine.dispatch.nats_transport import NatsTransport
from piecework.server.engine.executor.answer_keys import AnswerKeys
from piecework.server.engine.executor.deps import ExecutorDeps
from piecework.server.engine.executor.hiring import HireDeps
from piecework.server.engine.executor.rollback import FailedUndos
from piecework.server.engine.executor.stand_ins import StandIns
from piecework.server.engine.free_calls import FreeCallGrants
from piecework.server.engine.gateway_retries import UnkeyedOrders
from piecework.server.engine.instrumentation import TaskRecorder
from piecework.server.engine.intake import Intake
from piecework.server.engine.journal import Journal
from piecework.server.engine.judge import Judge
from piecework.server.engine.judge_sampling import JudgeSampling
from piecework.server.engine.orders import Orders, Submission
from piecework.server.engine.planner.goals.planner import GoalPlanner
from piecework.server.engine.planner.planner import Planner
from piecework.server.engine.prober import Prober
from piecework.server.engine.rivals import Rivals
from piecework.server.engine.runner import Runner
from piecework.server.engine.streams.hub import StreamHub
from piecework.server.engine.task_list import TaskList
from piecework.server.engine.watcher import Watcher
from piecework.server.fair_queue import FairSemaphore
from piecework.server.files.access import FileAccess
from piecework.server.files.page_fetcher import PageFetcher
from piecework.server.files.unfunded_quota import ROW_BYTES
from piecework.server.imports import reviews
from piecework.server.imports.credentials import UpstreamCredentials
from piecework.server.imports.imported_listings import ImportedListings
from piecework.server.imports.importer import Importer
from piecework.server.imports.matching import MatchingContexts
from piecework.server.imports.opportunities import ListingOpportunities
from piecework.server.imports.records import ImportHistory
from piecework.server.imports.upgrade import WaitingImports
from piecework.server.llm import Models
from piecework.server.memory.conversations import Conversations
from piecework.server.memory.customer_data import CustomerMemory
from piecework.server.memory.notes import Notes
from piecework.server.monitoring.metrics import Monitor
from piecework.server.oauth.clients import Clients
from piecework.server.oauth.grants import OAuthGrants
from piecework.server.offboarding.closing import Closings
from piecework.server.offboarding.erasure import Erasure
from piecework.server.offboarding.export import Exports
from piecework.server.oversight.activity import ListingActivity
from piecework.server.oversight.automatic_quarantines import AutomaticQuarantines
from piecework.server.oversight.checklist import Checklist
from piecework.server.oversight.common_fields import CommonFields
from piecework.server.oversight.cross_checks import CrossChecks
from piecework.server.oversight.example_runs import ExampleRuns
from piecework.server.oversight.field_reviews import FieldReviews
from piecework.server.oversight.listing_deletion import ListingDeletion
from piecework.server.oversight.moderation import Moderation
from piecework.server.oversight.operator_site import OperatorSite
from piecework.server.oversight.outages import Outages
from piecework.server.oversight.proposal_notices import ProposalNotices
from piecework.server.oversight.quarantines import Quarantines
from piecework.server.oversight.ratings import Ratings
from piecework.server.oversight.reviews import Reviews
from piecework.server.oversight.rollouts import Rollouts
from piecework.server.oversight.trials import Trials
from piecework.server.retention import Retention
from piecework.server.schedules.operations import Schedules
from piecework.server.schedules.orders import ScheduledOrders
from piecework.server.schedules.scheduler import Scheduler
from piecework.server.schedules.state import move_to_time_zone
from piecework.server.search.query import CatalogSearch
from piecework.server.settings import Settings
from piecework.server.shared_settings import SettingsStore
from piecework.server.tasks.accuracy import AccuracyRecords
from piecework.server.tasks.attempt_sums import AttemptSums
from piecework.server.tasks.grants import Grants
from piecework.server.tasks.queries import TaskReader
from piecework.server.tasks.traces import Traces
from piecework.server.webhooks.events import Webhooks
from piecework_adapters.net.outbound import Outbound
from piecework_routing.ranking.router import Router
from piecework_schemas import limits
from piecework_schemas.errors import TryLater
from piecework_schemas.names import new_id
from piecework_schemas.tasks import Task

_READINESS_SECONDS = 3


class Marketplace:
    """Building one does no I/O. `lifecycle.open_marketplace` builds and starts one."""

    def __init__(
        self,
        settings: Settings,
        database: Database,
        deployment: Deployment,
        clock: Clock,
        random: Random,
        listens_at: str,
    ) -> None:
        self.settings = settings
        self.database = database
        self.deployment = deployment
        self.cipher = deployment.cipher
        self.clock = clock
        self.process_id = new_id("process", clock.now())
        #: False while the server starts or stops, which fails the readiness check.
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
        self.authenticator = Authenticator(database, self.cache, clock, settings.operator_key)
        self.delegates = Delegates(self.authenticator)
        self.dictionary = Dictionary(self.cache)
        self.catalog = Catalog(self.cache, self.dictionary, self.cipher)
        self.reputation = Reputation(database)
        self.opinions = OpinionCache(self.cache, self.reputation.profiles, clock)
        self.accuracy = AccuracyRecords(database, self.signals, self.reputation.profiles.accuracy)
        self.router = Router(self.reputation.profiles, random)

        self.nats_transport = NatsTransport(self.bus, self.process_id, settings, clock, self.cache)
        self.availability = Availability(self.catalog, self.nats_transport.instances)
        self.stand_ins = StandIns(self.catalog, self.availability)
        validator = ManifestValidator(self.catalog, self.dictionary, self.outbound)
        self.publisher = Publisher(
            self.catalog, self.availability, self.dictionary, validator, self.shared
        )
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
        accuracy = self.reputation.profiles.accuracy
        sampling = JudgeSampling(database, self.shared, self.catalog, accuracy, random)
        self.judge = Judge(self.settings, self.shared, self.models, self.dictionary, sampling)
        self.case_index = CaseIndex(self.cache)
        self.answer_keys = AnswerKeys(
            self.case_index, self.catalog, self.dictionary.checker, database, clock
        )
        self.grants = Grants(deployment.secret)
        self.file_access = FileAccess(settings, database, self.dictionary, clock)
        self.conversations = Conversations(database, self.catalog, clock)
        self.notes = Notes(database, self.models, clock)
        self.mail = MailOutbox(settings, database, clock, lambda: self.shared.site)
        self.webhooks = Webhooks(
            settings, database, self.cipher, self.cache, self.outbound, clock, self.mail
        )

        self.long_work = LongWork(database, self.signals, clock, settings.origin(listens_at))

        self._build_engine()
        self._build_catalog_operations()
        self._build_imports()
        self._build_billing()
        self._build_cases(random)
        self.retention = Retention(database, clock, self.shared, self.file_access.file_store)
        self._build_batches()
        self._build_schedules()
        instances = self.nats_transport.instances
        self.monitor = Monitor(
            self.process_id, database, self.bus, instances, self.runner, self.recorder, clock
        )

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
        """Gives running tasks a short time to finish, and then answers all waiting requests."""
        self.is_open = False
        await self.runner.drain(self.settings.drain_seconds)
        self.watcher.close()

    def _build_engine(self) -> None:
        settings, database, clock = self.settings, self.database, self.clock
        self.vault = CredentialVault(self.cipher, self.cache)
        http_dispatcher = HttpDispatcher(
            self.outbound, self.vault, self.long_work, clock, settings.capacity_wait_seconds
        )
        self.dispatcher = Dispatcher(
            self.nats_transport, http_dispatcher, clock, settings.capacity_wait_seconds
        )
        self.rivals = Rivals(
            self.catalog, self.availability, self.dictionary, self.reputation.profiles, clock
        )
        self.journal = Journal(database, self.signals, self.process_id, self.recorder)
        self.streams = StreamHub(self.bus, self.process_id)
        self.watcher = Watcher(database, self.authenticator, self.streams, clock)
        self.runner = Runner(self.process_id, self._executor_deps(), self.catalog, self.signals)
        self.intake = self._intake()
        self.prober = Prober(self.intake)
        self.commands = TaskCommands(
            database=database,
            signals=self.signals,
            catalog=self.catalog,
            file_access=self.file_access,
            watcher=self.watcher,
        )
        self.tasks = TaskReader(database)
        self.task_list = TaskList(database, self.admission.heavy_jobs)
        self.orders = Orders(database)
        self.traces = Traces(database)
        self.failed_undos = FailedUndos(database, clock)
        self.memory = CustomerMemory(database, self.catalog)
        self.unkeyed_orders = UnkeyedOrders(
            clock=clock,
            database=database,
            signals=self.signals,
            intake=self.intake,
            watcher=self.watcher,
        )
        self.attempt_sums = AttemptSums(database, clock)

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
            accuracy=self.accuracy,
            rivals=self.rivals,
            availability=self.availability,
            stand_ins=self.stand_ins,
            hire_deps=HireDeps(
                submit=self._admit_and_submit,
                watcher=self.watcher,
                authenticator=self.authenticator,
                clock=self.clock,
            ),
            answer_keys=self.answer_keys,
            grants=self.grants,
            file_access=self.file_access,
            judge=self.judge,
            catalog=self.catalog,
            checkers=CheckerChoice(self.catalog, self.availability, self.router),
            ask_probe=lambda probe, seconds, key: self.prober.ask(probe, seconds, key),
            pay_checkers_soon=lambda: self.checker_payments.pay_soon(),
            conversations=self.conversations,
            notes=self.notes,
            webhooks=self.webhooks,
            streams=self.streams,
        )

    async def _admit_and_submit(self, submission: Submission) -> Task:
        """For orders that do not come over HTTP, such as a hire or a batch's row."""
        with (ticket := self.admission.ticket()):
            await ticket.take_turn(submission.caller.account_id, "orders")
            return await self.intake.submit(submission)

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
            free_calls=FreeCallGrants(self.database, self.catalog, self.clock),
            rivals=self.rivals,
            judge=self.judge,
            admission=self.admission,
            conversations=self.conversations,
            file_access=self.file_access,
            runner=self.runner,
            watcher=self.watcher,
            signals=self.signals,
            recorder=self.recorder,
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

    def _build_catalog_operations(self) -> None:
        """What routes and pages call for accounts, fields, listings and oversight."""
        database, cache, clock = self.database, self.cache, self.clock
        catalog, dictionary = self.catalog, self.dictionary
        require_storage = self.file_access.unfunded.require
        self.accounts = accounts.Accounts(
            database, cache, clock, self.settings.currency, move_to_time_zone
        )
        last_uses = LastUses(database, clock)
        self.keys = ApiKeys(
            database, cache, clock, last_uses, lambda owner: require_storage(owner, ROW_BYTES)
        )
        self.page_fetcher = PageFetcher(database, self.outbound, clock)
        self.markdown_threads = FairSemaphore(limits.MARKDOWN_RENDERS_AT_ONCE, "texts to render")
        self.oauth_clients = Clients(database, self.outbound, clock, release_slot)
        self.oauth_grants = OAuthGrants(database, cache, clock, self.keys, self.deployment.secret)
        self._build_sign_in()
        self.site = OperatorSite(database, cache, self.shared, clock)
        self.fields = FieldQueries(database, cache, dictionary)
        notices = ProposalNotices(self.settings, self.webhooks)
        self.proposals = proposals.Proposals(
            cache, clock, dictionary, self.models, require_storage, notices.announce
        )
        self.field_reviews = FieldReviews(cache, clock, dictionary, catalog)
        self.common_fields = CommonFields(catalog, self.field_reviews, self.webhooks)
        self.releases = Releases(
            database=database,
            cache=cache,
            clock=clock,
            catalog=catalog,
            publisher=self.publisher,
            availability=self.availability,
            outbound=self.outbound,
        )
        self.listings = listings = Listings(
            database,
            cache,
            clock,
            catalog,
            self.publisher,
            self.releases,
            self.availability,
            self.router,
            require_storage,
        )
        self.ratings = Ratings(database, cache, clock, catalog, self.reputation)
        self.example_runs = ExampleRuns(
            database, cache, catalog, self.availability, self.webhooks, clock
        )
        self.trials = Trials(listings, dictionary, self.file_access, self.prober, self.example_runs)
        self.rollouts = Rollouts(
            releases=self.releases,
            trials=self.trials,
            stand_ins=self.stand_ins,
            instances=self.nats_transport.instances,
            webhooks=self.webhooks,
            heartbeat_seconds=self.settings.heartbeat_seconds,
        )
        self.activity = ListingActivity(
            database, clock, listings, self.nats_transport.instances, self.admission
        )
        self.moderation = Moderation(
            database, cache, clock, catalog, dictionary, self.reputation.profiles
        )

    def _build_sign_in(self) -> None:
        database, clock, secret = self.database, self.clock, self.deployment.secret
        logins = Logins(self.authenticator)
        mail = LoginMail(
            self.settings, database, logins, clock, lambda: self.shared.site, self.mail
        )
        self.sign_in = SignIn(
            settings=self.settings,
            database=database,
            authenticator=self.authenticator,
            clock=clock,
            logins=logins,
            second_factors=SecondFactors(database, self.cipher, clock, mail, secret),
            mail=mail,
            secret=secret,
            second_factor_rule=lambda: self.shared.current.require_second_factor,
            before_waiting=release_slot,
        )
        self.login_changes = LoginChanges(self.sign_in)
        self.members = Members(database, self.cache, clock, logins, mail)
        self.invitations = Invitations(
            database, self.cache, clock, self.sign_in, lambda: self.shared.site
        )

    def _build_cases(self, random: Random) -> None:
        database = self.database
        cache = self.cache
        clock = self.clock
        checker = self.dictionary.checker
        self.cases = CaseStore(
            database=database,
            cache=cache,
            clock=clock,
            catalog=self.catalog,
            dictionary=self.dictionary,
            file_access=self.file_access,
        )
        self.key_sender = KeySender(
            database=database,
            cache=cache,
            clock=clock,
            random=random,
            catalog=self.catalog,
            index=self.case_index,
            checker=checker,
            prober=self.prober,
            accuracy=self.accuracy,
            policy=self.rivals.policy,
        )
        self.prober.on("answer_key", self.key_sender.take_answer)
        self.comparisons = Comparisons(
            database=database,
            cache=cache,
            clock=clock,
            index=self.case_index,
            planner=self.planner,
            router=self.router,
            availability=self.availability,
            runs=ComparisonRuns(
                database=database,
                cache=cache,
                clock=clock,
                catalog=self.catalog,
                delegates=self.delegates,
                checker=checker,
                submit=self._admit_and_submit,
            ),
        )
        self.case_probes = CaseProbes(
            database=database,
            cache=cache,
            clock=clock,
            checker=checker,
            availability=self.availability,
            prober=self.prober,
            accuracy=self.accuracy,
            policy=self.rivals.policy,
        )
        self.answer_keys.on_order = self.case_probes.note_order

    def _build_schedules(self) -> None:
        orders = ScheduledOrders(
            admission=self.admission,
            intake=self.intake,
            batches=self.batches,
            submit=self._admit_and_submit,
        )
        self.scheduler = Scheduler(
            settings=self.settings,
            database=self.database,
            clock=self.clock,
            delegates=self.delegates,
            orders=orders,
            webhooks=self.webhooks,
        )
        self.schedules = Schedules(
            database=self.database,
            clock=self.clock,
            delegates=self.delegates,
            orders=orders,
            scheduler=self.scheduler,
            require_storage=self.file_access.unfunded.require,
        )

    def _build_batches(self) -> None:
        database, estimator = self.database, Estimator(self.planner, self.dictionary)
        self.batch_runner = BatchRunner(
            database=database,
            clock=self.clock,
            delegates=self.delegates,
            estimator=estimator,
            row_tasks=RowTasks(
                database=database,
                watcher=self.watcher,
                commands=self.commands,
                submit=self._admit_and_submit,
            ),
            webhooks=self.webhooks,
            lease=timedelta(seconds=self.settings.lease_seconds),
            is_draining=lambda: self.runner.is_draining,
        )
        self.batches = Batches(
            database=database,
            cache=self.cache,
            clock=self.clock,
            file_access=self.file_access,
            # A queue of their own: a file may take minutes, which searches and reports cannot wait.
            heavy_jobs=HeavyJobs(),
            estimator=estimator,
            runner=self.batch_runner,
            retention=self.retention,
        )
        self.batch_results = BatchResults(database, self.watcher)

    def _build_imports(self) -> None:
        history = ImportHistory(database=self.database, cipher=self.cipher, catalog=self.catalog)
        self.upstream_credentials = UpstreamCredentials(
            cache=self.cache,
            catalog=self.catalog,
            vault=self.vault,
            clock=self.clock,
            history=history,
            outbound=self.outbound,
        )
        contexts = MatchingContexts(self.catalog, self.dictionary, self.models)
        self.importer = Importer(
            cache=self.cache,
            catalog=self.catalog,
            contexts=contexts,
            vault=self.vault,
            publisher=self.publisher,
            clock=self.clock,
            history=history,
            credentials=self.upstream_credentials,
            unfunded=self.file_access.unfunded,
            outbound=self.outbound,
            releases=self.releases,
        )
        self.import_reviews = reviews.ImportReviews(
            database=self.database, cipher=self.cipher, clock=self.clock, importer=self.importer
        )
        self.imported_listings = ImportedListings(
            database=self.database, cache=self.cache, credentials=self.upstream_credentials
        )
        self.opportunities = ListingOpportunities(
            self.database, self.cache, self.catalog, self.listings, contexts
        )
        self.waiting_imports = WaitingImports(self.catalog, self.publisher, history, self.webhooks)

    def _build_billing(self) -> None:
        settings, database, clock = self.settings, self.database, self.clock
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
        self.topups = TopUps(billing, self.admission.heavy_jobs)
        self.card_refunds = CardRefunds(billing, self.topups, self.admission.heavy_jobs)
        self.auto_topups = AutoTopUps(billing, self.topups)
        self.charger = Charger(billing, self.topups)
        self.billing_details = BillingDetailsStore(database)
        self.payouts = Payouts(billing)
        self.reconciler = Reconciler(billing, self.topups, self.payouts.transfers)
        self.plans = Plans(billing, self.catalog, self.cache)
        self.subscriptions = Subscriptions(billing, self.catalog, self.cache)
        self.renewals = Renewals(
            billing, self.catalog, self.availability, self.reputation.profiles, self.bus
        )
        self.listing_deletion = ListingDeletion(
            self.cache, clock, self.catalog, self.publisher, self.vault, self.renewals
        )
        self.refunds = Refunds(billing)
        self.cross_checks = CrossChecks(database, clock, self.catalog, self.rivals, self.refunds)
        self.prober.on("agreement", self.cross_checks.take_answer)
        self.contests = Contests(billing, self.refunds, self.cache)
        self.bulk_refunds = BulkRefunds(billing, self.catalog)
        self._build_quarantines(billing)
        self.price_rises = PriceRises(billing, self.catalog, self.cache)
        self.statements = Statements(billing, self.admission.heavy_jobs)
        self.reports = Reports(billing, self.admission.heavy_jobs)
        self.label_reports = LabelReports(billing, self.admission.heavy_jobs)
        self.label_budgets = LabelBudgets(
            billing, lambda owner: self.file_access.unfunded.require(owner, ROW_BYTES)
        )
        self.checklist = Checklist(billing, self.catalog)
        self.alerts = Alerts(billing)
        self.outages = Outages(
            billing, self.catalog, self.availability, self.reputation.profiles, self.bus
        )
        self.checker_payments = CheckerPayments(billing)
        self.recovery = RestoreRecovery(billing, self.cache, self.payouts.books, self.deployment.id)
        self._build_offboarding(billing)

    def _build_offboarding(self, billing: BillingContext) -> None:
        file_store, heavy_jobs = self.file_access.file_store, self.admission.heavy_jobs
        self.exports = Exports(self.database, self.clock, heavy_jobs, file_store)
        self.erasure = Erasure(
            database=self.database,
            cache=self.cache,
            clock=self.clock,
            catalog=self.catalog,
            listing_deletion=self.listing_deletion,
            auto_topups=self.auto_topups,
            file_store=file_store,
        )
        self.closings = Closings(
            context=billing,
            cache=self.cache,
            heavy_jobs=heavy_jobs,
            topups=self.topups,
            auto_topups=self.auto_topups,
            erasure=self.erasure,
            outbox=self.mail,
        )

    def _build_quarantines(self, billing: BillingContext) -> None:
        cache, catalog, accuracy = self.cache, self.catalog, self.reputation.profiles.accuracy
        self.quarantines = Quarantines(billing, cache, catalog)
        self.automatic_quarantines = AutomaticQuarantines(
            cache, catalog, accuracy, self.accuracy, self.quarantines
        )
        self.reviews = Reviews(
            self.database, cache, self.clock, catalog, accuracy, self.quarantines, self.traces
        )

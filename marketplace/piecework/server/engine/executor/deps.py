"""The executor's dependencies."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from piecework.server.catalog.availability import Availability
from piecework.server.catalog.catalog import Catalog
from piecework.server.catalog.checkers import CheckerChoice
from piecework.server.catalog.reputation import Reputation
from piecework.server.clock import Clock
from piecework.server.db.database import Database
from piecework.server.dictionary.dictionary import Dictionary
from piecework.server.engine.dispatch.dispatcher import Dispatcher
from piecework.server.engine.executor.answer_keys import AnswerKeys
from piecework.server.engine.executor.hiring import HireDeps
from piecework.server.engine.executor.stand_ins import StandIns
from piecework.server.engine.journal import Journal
from piecework.server.engine.judge import Judge
from piecework.server.engine.planner.planner import Planner
from piecework.server.engine.rivals import Rivals
from piecework.server.engine.streams.hub import StreamHub
from piecework.server.files.access import FileAccess
from piecework.server.memory.conversations import Conversations
from piecework.server.memory.notes import Notes
from piecework.server.settings import Settings
from piecework.server.shared_settings import SettingsStore
from piecework.server.tasks.accuracy import AccuracyRecords
from piecework.server.tasks.grants import Grants
from piecework.server.tasks.probes import Probe, ProbeAnswer
from piecework.server.webhooks.events import Webhooks


@dataclass(frozen=True, kw_only=True)
class ExecutorDeps:
    settings: Settings
    shared: SettingsStore
    clock: Clock
    database: Database
    dictionary: Dictionary
    journal: Journal
    dispatcher: Dispatcher
    planner: Planner
    reputation: Reputation
    accuracy: AccuracyRecords
    rivals: Rivals
    availability: Availability
    stand_ins: StandIns
    hire_deps: HireDeps
    grants: Grants
    file_access: FileAccess
    judge: Judge
    catalog: Catalog
    checkers: CheckerChoice
    #: `Prober.ask`, which is built later, as it needs the intake.
    ask_probe: Callable[[Probe, float, str], Awaitable[ProbeAnswer]]
    answer_keys: AnswerKeys
    pay_checkers_soon: Callable[[], None]
    conversations: Conversations
    notes: Notes
    webhooks: Webhooks
    streams: StreamHub

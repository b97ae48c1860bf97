"""What the executor works with."""

from dataclasses import dataclass

from piecework.server.clock import Clock
from piecework.server.files.locker import Locker
from piecework.server.market.availability import Availability
from piecework.server.market.dictionary import Dictionary
from piecework.server.market.reputation import Reputation
from piecework.server.market.shared_settings import SettingsStore
from piecework.server.settings import Settings
from piecework.server.store.database import Database
from piecework.server.tasks.executor.courier import Courier
from piecework.server.tasks.executor.hiring import Agency
from piecework.server.tasks.grants import Grants
from piecework.server.tasks.journal import Journal
from piecework.server.tasks.judge import Judge
from piecework.server.tasks.memory.conversations import Conversations
from piecework.server.tasks.memory.notes import Notes
from piecework.server.tasks.planner.planner import Planner
from piecework.server.webhooks.notices import Notices


@dataclass(frozen=True, kw_only=True)
class Facilities:
    settings: Settings
    shared: SettingsStore
    clock: Clock
    database: Database
    dictionary: Dictionary
    journal: Journal
    courier: Courier
    planner: Planner
    reputation: Reputation
    availability: Availability
    agency: Agency
    grants: Grants
    locker: Locker
    judge: Judge
    conversations: Conversations
    notes: Notes
    notices: Notices

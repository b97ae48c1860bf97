"""From a goal in plain language to a draft."""

from dataclasses import dataclass

from piecework.server.clock import Clock
from piecework.server.market.catalog import Catalog
from piecework.server.market.dictionary import Dictionary
from piecework.server.market.search.finder import Finder
from piecework.server.models import Models
from piecework.server.settings import Settings
from piecework.server.store.database import Database
from piecework.server.tasks.memory.notes import Notes
from piecework.server.tasks.planner.drafts import Draft
from piecework.server.tasks.planner.planner import Buyer, Planner
from piecework_schemas.errors import NoPlan
from piecework_schemas.requests import TaskRequest


@dataclass(frozen=True, kw_only=True)
class GoalPlanner:
    settings: Settings
    clock: Clock
    database: Database
    catalog: Catalog
    dictionary: Dictionary
    finder: Finder
    models: Models
    notes: Notes
    planner: Planner

    async def plan(self, buyer: Buyer, request: TaskRequest, goal: str) -> Draft:
        raise NoPlan("Nothing in the catalog matches this goal.")

"""Long-term memory: key decisions and final results, recalled by likeness."""

from piecework.server.background import Background
from piecework.server.clock import Clock
from piecework.server.models import Models
from piecework.server.store.database import Database
from piecework.server.tasks.live import LiveTask
from piecework.server.tasks.state import Fields, StepState
from piecework_routing.offers import Offer


class Notes:
    def __init__(self, database: Database, models: Models, clock: Clock) -> None:
        pass

    async def start(self, background: Background) -> None:
        pass

    def keep_step(
        self, task: LiveTask, step: StepState, offer: Offer, output: Fields, notes: tuple[str, ...]
    ) -> None:
        """For the listing. Goes into the commit that charges for the result."""

    def keep_task(self, task: LiveTask) -> None:
        """For the planner. Goes into the task's last commit."""

    async def like_goals(self, customer_id: str, goal: str, count: int) -> list[str]:
        """What this customer's earlier goals of the kind were, and the steps that met them."""
        return []

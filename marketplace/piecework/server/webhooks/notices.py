"""Which events reach which endpoints. A notice is committed with what it tells of."""

from piecework.server.background import Background
from piecework.server.clock import Clock
from piecework.server.market.mirror import Mirror
from piecework.server.settings import Settings
from piecework.server.store.database import Database
from piecework.server.tasks.live import LiveTask
from piecework.server.tasks.state import Fields, StepState
from piecework_adapters.outbound import Outbound
from piecework_routing.offers import Offer


class Notices:
    def __init__(
        self,
        settings: Settings,
        database: Database,
        mirror: Mirror,
        outbound: Outbound,
        clock: Clock,
    ) -> None:
        pass

    def start(self, background: Background) -> None:
        pass

    def task_at_rest(self, task: LiveTask) -> None:
        """Tells the customer that the task has finished, or has a question."""

    def needs_human(
        self, task: LiveTask, step: StepState, offer: Offer, input: Fields, message: str
    ) -> None:
        """Hands a step over to its seller."""

    def undo_failed(self, task: LiveTask, step: StepState, agent: str) -> None:
        """Tells the operator."""

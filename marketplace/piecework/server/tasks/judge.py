"""A model's score for the results that matter most."""

from piecework.server.market.dictionary import Dictionary
from piecework.server.models import Models
from piecework.server.settings import Settings
from piecework.server.tasks.executor.findings import Finding
from piecework.server.tasks.live import LiveTask
from piecework.server.tasks.state import Fields, StepState
from piecework_routing.offers import Offer


class Judge:
    def __init__(self, settings: Settings, models: Models, dictionary: Dictionary) -> None:
        pass

    def is_due(self, task: LiveTask, step: StepState, offer: Offer, output: Fields) -> bool:
        return False

    async def review(
        self, task: LiveTask, offer: Offer, input: Fields, output: Fields, finding: Finding
    ) -> Finding:
        """The finding with its score, or in its place a rejection."""
        return finding

"""Asks a model for a goal's workflow, and tells it what is wrong until it is right."""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from piecework.server.market.dictionary import Dictionary
from piecework.server.tasks.planner.drafts import Draft
from piecework.server.tasks.planner.goal_answers import answer_schema, steps_in
from piecework.server.tasks.planner.goal_prompts import Message, correction
from piecework.server.tasks.planner.goal_shortlists import Shortlist
from piecework.server.tasks.planner.planner import Buyer, Planner
from piecework_adapters.models import BadAnswer, ChatModel
from piecework_schemas import limits
from piecework_schemas.errors import InvalidInput, NoPlan, TooLarge
from piecework_schemas.requests import TaskRequest
from piecework_schemas.workflows import WorkflowStep

_TEMPERATURE = 0.2
#: A reasoning model's hidden tokens count too.
_ANSWER_TOKENS = 4_000
_WAY_OUT = "Reword the goal, or give want or workflow instead."


@dataclass(kw_only=True)
class Dialogue:
    model: ChatModel
    planner: Planner
    dictionary: Dictionary
    buyer: Buyer
    request: TaskRequest
    shortlist: Shortlist
    messages: list[Message]
    #: Whether the model has answered at all, and so cost the operator something.
    has_answered: bool = False

    async def plan(self) -> Draft:
        """Raises `ModelUnavailable` too."""
        for _ in range(1 + limits.GOAL_CORRECTIONS):
            answer, outcome = await self._round()
            self.has_answered = True
            if isinstance(outcome, Draft):
                return outcome
            self.messages += correction(answer, outcome)
        raise NoPlan(
            f"The model gave no workflow that can run. Its last fault: {outcome} {_WAY_OUT}"
        )

    async def _round(self) -> tuple[str | None, Draft | str]:
        """The model's answer, with its draft or its fault."""
        try:
            answer = await self._ask()
        except BadAnswer as fault:
            return None, str(fault)
        try:
            steps = steps_in(answer, self.request.goal or "", self.shortlist, self.dictionary)
        except NoPlan as fault:
            return answer, fault.detail
        if not steps:
            raise NoPlan(f"The model found no way to this goal in the catalog. {_WAY_OUT}")
        return answer, await self._arrange(steps)

    async def _ask(self) -> str:
        return await self.model.ask(
            self.messages,
            answer_schema(self.shortlist),
            name="workflow",
            temperature=_TEMPERATURE,
            max_tokens=_ANSWER_TOKENS,
        )

    async def _arrange(self, steps: Sequence[WorkflowStep]) -> Draft | str:
        """A sound workflow that only the customer's limits rule out is no fault of the model's."""
        unlimited = replace(self.request, min_quality=None, max_latency_seconds=None)
        try:
            await self.planner.check_written_values(self.buyer, steps)
            draft = self.planner.arrange(self.buyer, unlimited, steps)
        except (NoPlan, InvalidInput, TooLarge) as fault:
            return fault.detail
        if unlimited == self.request:
            return draft
        return self.planner.arrange(self.buyer, self.request, steps)

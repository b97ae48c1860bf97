"""The loop in which a model reasons and acts, and how a run of it that fails is reported."""

import logging
from collections.abc import Iterable, Mapping

from piecework.kit.completions import AllowanceSpent
from piecework.kit.loop_runs import LoopRun
from piecework.kit.models import Model
from piecework.kit.results import failure
from piecework.kit.skills import Skill
from piecework.kit.stalls import Stalled
from piecework.kit.toolboxes import Toolbox
from piecework.sdk.context import Context
from piecework.sdk.errors import AgentError
from piecework_adapters.models import ModelError, ModelUnavailable
from piecework_schemas import limits
from piecework_schemas.messages import INVALID_INPUT, NEEDS_HUMAN

_NO_MODEL = (
    "This agent needs a language model, and has none. Its seller sets PIECEWORK_AGENT_MODEL."
)

log = logging.getLogger("piecework.agent")


class Loop:
    """A model with instructions and skills. One loop serves any number of tasks at once.

    `routes` are tried on each message before the model is. The first pattern that is found opens
    its group, or calls its skill with the pattern's named groups as arguments.
    """

    def __init__(
        self,
        instructions: str,
        skills: Iterable[Skill],
        *,
        routes: Mapping[str, Skill | str] | None = None,
        model: Model | None = None,
    ) -> None:
        self._instructions = instructions
        self._toolbox = Toolbox(skills, routes or {})
        self._model = model

    @property
    def skills(self) -> tuple[Skill, ...]:
        return tuple(self._toolbox.skills.values())

    async def run(self, message: str, context: Context) -> str:
        """The reply to the customer. Where there is none, this raises `AgentError`."""
        if not (model := self._model or Model.configured()):
            raise AgentError(NEEDS_HUMAN, _NO_MODEL)
        if not message.strip() or len(message) > limits.LOOP_MESSAGE_CHARS:
            raise AgentError(
                INVALID_INPUT, f"A message has 1 to {limits.LOOP_MESSAGE_CHARS:,} characters."
            )
        run = LoopRun(self._instructions, self._toolbox, model, message, context)
        try:
            return await run.reply()
        except (Stalled, ModelError) as cause:
            code, words = _ending(cause, context)
            run.log("stop", {}, failure(code, words), "loop")
            # Another attempt would call the skills again, and any of them may have had an effect.
            retryable = isinstance(cause, ModelUnavailable) and not run.has_used_a_skill
            # Never `nothing_done`: the loop cannot see what the handler or an unchecked skill did.
            raise AgentError(code, words, retryable=retryable) from None


def _ending(cause: Stalled | ModelError, context: Context) -> tuple[str, str]:
    """A code, and words for the customer."""
    if isinstance(cause, Stalled):
        return NEEDS_HUMAN, f"The agent hands over to a person: {cause}."
    if isinstance(cause, AllowanceSpent):
        return "allowance_spent", str(cause)
    log.warning("%s: %s", context.task_id, cause)
    return "model_failed", str(cause)

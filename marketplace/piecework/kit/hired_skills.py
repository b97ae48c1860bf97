"""A marketplace capability as a skill."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Unpack

from piecework.kit.breakers import Breaker
from piecework.kit.guards import Guard, Rule
from piecework.kit.results import SkillError
from piecework.kit.skills import Function, Skill, Wording, declared
from piecework.sdk.context import Context
from piecework_schemas import wire
from piecework_schemas.errors import PieceworkError, TryLater
from piecework_schemas.tasks import Task

if TYPE_CHECKING:  # This loads httpx, which declaring an agent does not need.
    from piecework.sdk.task_exchanges import TaskOptions

#: Routing, a retry and a rival take longer than a function does.
_TIMEOUT_SECONDS = 60.0
#: A task's codes, as the skill's own that a breaker counts.
_AGENTS_FAULTS = {
    "agent_failed": "failed",
    "verification_failed": "failed",
    "no_agent_available": "unavailable",
}


def hired(
    capability: str,
    *,
    options: "TaskOptions | None" = None,
    timeout_seconds: float = _TIMEOUT_SECONDS,
    breaker: Breaker | None = None,
    verify: Rule | None = None,
    **wording: Unpack[Wording],
) -> Callable[[Function], Skill]:
    """Make a skill that hires `capability`, at this seller's expense.

    The function is never run. Its docstring describes the skill, and its parameters are the
    capability's inputs. `options` are a task's, such as `max_price`.
    """

    async def hire(arguments: dict[str, Any], context: Context) -> Mapping[str, Any]:
        try:
            task = await context.call(capability, wire.to_plain(arguments), **(options or {}))
        except PieceworkError as error:
            retryable = isinstance(error, TryLater)
            raise SkillError(error.code, error.detail, retryable=retryable) from None
        return _output(task)

    guard = Guard(capability, hire, timeout_seconds, breaker or Breaker(), verify)
    return lambda function: declared(function, guard.perform, wording, changes=bool(verify))


def _output(task: Task) -> Mapping[str, Any]:
    if task.status == "completed":
        return task.output
    if task.questions:
        raise SkillError("input_required", f"The hired agent asks: {task.questions[0].text}")
    if task.error and task.error.code in _AGENTS_FAULTS:
        raise SkillError(_AGENTS_FAULTS[task.error.code], task.error.detail)
    if task.error:
        raise SkillError(task.error.code, task.error.detail)
    raise SkillError("failed", f"The hired task is {task.status}.")

"""Skills: typed functions, or hired capabilities, that a model or a handler may call."""

import inspect
import re
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, TypedDict, Unpack, overload

from piecework.kit.decisions import Decision, record
from piecework.kit.guards import Breaker, Guard, Rule
from piecework.kit.results import Result, SkillError, result_of
from piecework.kit.schemas import Parameter, Schema, checked, object_schema, parameters_of
from piecework.kit.truncation import as_json
from piecework.sdk.agent.concurrency import call_sync_or_async
from piecework.sdk.agent.context import Context
from piecework.sdk.agent.signatures import Signature
from piecework_schemas import wire
from piecework_schemas.errors import InvalidManifest, PieceworkError, TryLater, did_you_mean
from piecework_schemas.tasks import Task

if TYPE_CHECKING:  # This loads httpx, which declaring an agent does not need.
    from piecework.sdk.client.requests import TaskOptions

TIMEOUT_SECONDS = 5.0
RESULT_CHARS = 1_500
#: What OpenAI allows as the name of a function.
_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")

Function = Callable[..., Any]
Performance = Callable[[dict[str, Any], Context], Awaitable[Result]]
#: A hire may need routing, a retry and another listing, so it gets longer than a function.
_TIMEOUT_SECONDS = 60.0
#: Maps a hired task's error codes to the skill codes that the circuit breaker counts.
_AGENTS_FAULTS = {
    "agent_failed": "failed",
    "verification_failed": "failed",
    "no_agent_available": "unavailable",
}


class Wording(TypedDict, total=False):
    """How a skill is shown to the model."""

    name: str
    description: str
    use_when: str
    not_for: str
    group: str
    #: For each parameter that may never be guessed, the question that asks the customer for it.
    asks: Mapping[str, str]
    result_chars: int


@dataclass(frozen=True, kw_only=True, eq=False)
class Skill:
    """Made by `skill`, `hired`, `sequence`, `parallel` and `branch`. It never changes."""

    name: str
    description: str
    use_when: str | None = None
    not_for: str | None = None
    group: str | None = None
    asks: Mapping[str, str] = field(default_factory=dict)
    result_chars: int = RESULT_CHARS
    _parameters: tuple[Parameter, ...] = field(repr=False)
    #: The keys of its data, where its result's type names them.
    _gives: frozenset[str] | None = field(repr=False)
    #: Whether it changes state, and so has a rule to check that by.
    _changes: bool = field(repr=False)
    _perform: Performance = field(repr=False)

    def __post_init__(self) -> None:
        if not _NAME.fullmatch(self.name):
            raise InvalidManifest(f"{self.name}: a name has up to 64 of A-Z, a-z, 0-9, _ and -.")
        if not self.description:
            raise InvalidManifest(f"{self.name}: give it a docstring. The model chooses by that.")
        names = [each.name for each in self._parameters]
        for name in self.asks.keys() - names:
            hint = did_you_mean(name, names)
            raise InvalidManifest(
                f'{self.name}: asks names "{name}", which it does not take.{hint}'
            )
        object.__setattr__(self, "asks", MappingProxyType(dict(self.asks)))

    @property
    def schema(self) -> Schema:
        """The JSON Schema of its arguments. It is a copy."""
        copy: Schema = wire.to_plain(object_schema(self._parameters))
        return copy

    async def __call__(self, context: Context, /, **arguments: Any) -> Result:
        """Call it as the loop does: checked, counted, timed and logged. An error is returned."""
        result = await self._run(arguments, context)
        record(context, decision_of(self.name, arguments, result))
        return result

    async def _run(self, arguments: Mapping[str, Any], context: Context) -> Result:
        try:
            return await self._perform(checked(self._parameters, arguments), context)
        except SkillError as error:
            return result_of(error)


def decision_of(tool: str, arguments: object, result: Result) -> Decision:
    shown = as_json(result.data) if result.ok else result.message
    outcome = "ok" if result.ok else result.code or "failed"
    return Decision(kind="skill", tool=tool, arguments=arguments, outcome=outcome, result=shown)


@overload
def skill(function: Function, /) -> Skill: ...


@overload
def skill(
    *,
    timeout_seconds: float = TIMEOUT_SECONDS,
    breaker: Breaker | None = None,
    verify: Rule | None = None,
    **wording: Unpack[Wording],
) -> Callable[[Function], Skill]: ...


def skill(
    function: Function | None = None,
    /,
    *,
    timeout_seconds: float = TIMEOUT_SECONDS,
    breaker: Breaker | None = None,
    verify: Rule | None = None,
    **wording: Unpack[Wording],
) -> Skill | Callable[[Function], Skill]:
    """Make a skill of a typed function, whose docstring says its purpose.

    A skill that changes state has `verify(arguments, data, context)`, a rule that says afterwards
    whether the change is there.

    `timeout_seconds` covers the function and its rule. A plain `def` is then abandoned, but not
    stopped. Each call that runs counts as one tool call.

    `name` and `description` replace the function's own, and `use_when` and `not_for` help the model
    to choose. The model sees about `result_chars` characters of a result. `group` is needed in a
    loop of more than 20 skills. `asks` gives a question for each parameter that must not be
    guessed. Use it for values that are copied, such as a card's number, and not for those that the
    model rewrites, such as a date.
    """

    def make(function: Function) -> Skill:
        async def work(arguments: dict[str, Any], context: Context) -> object:
            context.count_tool_call()
            return await call_sync_or_async(
                function, **arguments, **dict.fromkeys(contexts, context)
            )

        guard = Guard(function.__name__, work, timeout_seconds, breaker or Breaker(), verify)
        made = _declared(function, guard.perform, wording, changes=verify is not None)
        contexts = Signature(function).contexts
        return made

    return make(function) if function else make


def _declared(
    function: Function, perform: Performance, wording: Wording, *, changes: bool
) -> Skill:
    """Builds a skill. The decorator's arguments override what the function implies."""
    try:
        signature = Signature(function)
        parameters = parameters_of(function, signature)
    except InvalidManifest as error:
        raise InvalidManifest(f"{function.__name__}: {error.detail}") from None
    implied: Wording = {"name": function.__name__, "description": inspect.getdoc(function) or ""}
    return Skill(
        **(implied | wording),
        _parameters=tuple(parameters),
        _gives=frozenset(signature.parts or ()) or None,
        _changes=changes,
        _perform=perform,
    )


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
    return lambda function: _declared(function, guard.perform, wording, changes=bool(verify))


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

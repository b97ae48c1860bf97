"""Skills made of skills. Each part is counted, timed and guarded as if it were called alone."""

import asyncio
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Unpack

from msgspec.structs import replace

from piecework.kit.guards import CRASHED, log
from piecework.kit.results import UNCONFIRMED, Result, failure
from piecework.kit.schemas import Parameter
from piecework.kit.skills import Performance, Skill, Wording
from piecework.sdk.agent.context import Context
from piecework_schemas.errors import InvalidManifest


def sequence(*parts: Skill, **wording: Unpack[Wording]) -> Skill:
    """One after another, until one fails. The data is the last one's.

    Each takes its arguments by name, from the data of those before it or else from the call.
    """

    async def perform(arguments: dict[str, Any], context: Context) -> Result:
        results: list[Result] = []
        for part in parts:
            results.append(result := await _run(part, arguments, context))
            if not result.ok:
                break
            arguments = arguments | (result.data if isinstance(result.data, dict) else {})
        return _joined(parts, results, results[-1].data)

    gives = parts[-1]._gives if parts else None
    return _composed(parts, _open_parameters(parts), gives, perform, wording)


def parallel(*parts: Skill, **wording: Unpack[Wording]) -> Skill:
    """All at once. The data has each one's data under its name, and fails if any of them does."""

    async def perform(arguments: dict[str, Any], context: Context) -> Result:
        running = [asyncio.create_task(_run(part, arguments, context)) for part in parts]
        try:
            results = await asyncio.gather(*running)
        finally:  # A part that asks the customer, or hands over, ends the others.
            for task in running:
                task.cancel()
        pairs = zip(parts, results, strict=True)
        return _joined(parts, results, {part.name: each.data for part, each in pairs if each.ok})

    if len(names := frozenset(part.name for part in parts)) < len(parts):
        raise InvalidManifest("Skills that run in parallel need names of their own.")
    parameters = [each for part in parts for each in part._parameters]
    return _composed(parts, parameters, names, perform, wording)


def branch(
    condition: Callable[[dict[str, Any]], bool],
    then: Skill,
    otherwise: Skill,
    **wording: Unpack[Wording],
) -> Skill:
    """One of two, by a rule on the arguments. It requires only what both of them require."""

    async def perform(arguments: dict[str, Any], context: Context) -> Result:
        try:
            chosen = then if condition(arguments) else otherwise
        except Exception:
            log.exception("A branch's condition failed (%s)", context.task_id)
            return failure("failed", CRASHED)
        return await _run(chosen, arguments, context)

    parts = (then, otherwise)
    both = set.intersection(*({p.name for p in part._parameters if p.required} for part in parts))
    parameters = [p._replace(required=p.name in both) for part in parts for p in part._parameters]
    gives = then._gives if then._gives == otherwise._gives else None
    return _composed(parts, parameters, gives, perform, wording)


async def _run(part: Skill, known: Mapping[str, Any], context: Context) -> Result:
    taken = {each.name: known[each.name] for each in part._parameters if each.name in known}
    return await part._run(taken, context)


def _joined(parts: Sequence[Skill], results: Sequence[Result], data: object) -> Result:
    """Combines results, with the oldest `as_of`.

    A failure after a successful change is unconfirmed.
    """
    ran = list(zip(parts, results, strict=False))
    if failed := [(part, result) for part, result in ran if not result.ok]:
        part, result = min(failed, key=lambda pair: pair[1].code != UNCONFIRMED)
        message = f"{part.name}: {result.message}"
        if done := [each.name for each, outcome in ran if outcome.ok and each._changes]:
            return failure(UNCONFIRMED, f"{message} But {', '.join(done)} had been done.")
        return replace(result, message=message, data=data or None)
    times = [result.as_of for result in results if result.as_of]
    message = " ".join(result.message for result in results if result.message)
    return Result(data=data, message=message, as_of=min(times, default=None))


def _open_parameters(parts: Sequence[Skill]) -> list[Parameter]:
    """The parameters that no earlier part supplies.

    An untyped result may supply any, so those after it are optional.
    """
    parameters: list[Parameter] = []
    given: set[str] = set()
    is_certain = True
    for part in parts:
        open_ones = (each for each in part._parameters if each.name not in given)
        parameters += [each._replace(required=each.required and is_certain) for each in open_ones]
        given |= part._gives or set()
        is_certain &= part._gives is not None
    return parameters


def _composed(
    parts: Sequence[Skill],
    parameters: Iterable[Parameter],
    gives: frozenset[str] | None,
    perform: Performance,
    wording: Wording,
) -> Skill:
    if not parts:
        raise InvalidManifest("A skill that is made of skills needs at least one.")
    merged: dict[str, Parameter] = {}
    for each in parameters:
        first = merged.setdefault(each.name, each)
        merged[each.name] = first._replace(required=first.required or each.required)
    implied: Wording = {
        "name": "_".join(part.name for part in parts)[:64],
        "description": " ".join(part.description for part in parts),
        "asks": {n: ask for part in parts for n, ask in part.asks.items() if n in merged},
    }
    return Skill(
        **(implied | wording),
        _parameters=tuple(merged.values()),
        _gives=gives,
        _changes=any(part._changes for part in parts),
        _perform=perform,
    )

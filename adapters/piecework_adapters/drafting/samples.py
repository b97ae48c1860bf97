"""Typed outputs from a sample call, for an operation whose source does not describe its answer.

Only the names and types of the answer's keys are kept. They become optional outputs beside the one
that holds the whole answer, so a later answer that differs still arrives whole.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

from msgspec.structs import replace

from piecework_adapters.connectors import kinds
from piecework_adapters.connectors.agents import ForeignAgent, ForeignField, Operation
from piecework_adapters.connectors.calls import TEXT, Access, Call, wanted_parts
from piecework_adapters.connectors.json_schema.conversion import path_to
from piecework_adapters.connectors.parts import DATA, OTHER_DATA
from piecework_adapters.connectors.redaction import CredentialRedactor
from piecework_adapters.drafting import sources
from piecework_adapters.drafting.choices import OperationNames
from piecework_adapters.drafting.fit import type_of
from piecework_adapters.drafting.names import stems_of
from piecework_adapters.net.outbound import Outbound, OutboundError
from piecework_schemas import limits
from piecework_schemas.errors import InvalidRequest, TooLarge, did_you_mean, quoted
from piecework_schemas.imports import Draft, ImportRequest, JsonType, SampledField
from piecework_schemas.manifests import Capability, Manifest, path_of
from piecework_schemas.mappings import json_in, put_at, value_at
from piecework_schemas.messages import Assignment, Failure, Result, Success
from piecework_schemas.names import new_id, snake_case
from piecework_schemas.runtimes import ForeignRuntime

#: Calls a capability of a manifest with an input in the agent's own shape.
Send = Callable[[Manifest, Capability, dict[str, Any]], Awaitable[Result]]
#: A whole number in one answer may have a fraction in the next.
_TYPES: dict[type, JsonType] = {
    str: "string",
    bool: "boolean",
    list: "array",
    dict: "object",
    int: "number",
    float: "number",
}


def before_samples(request: ImportRequest) -> ImportRequest:
    """The request without the choices that may name a field which a sample has yet to show."""
    return replace(request, choices=replace(request.choices, accept=(), fields={}, offer_as={}))


async def sampled(
    request: ImportRequest, agent: ForeignAgent, draft: Draft, send: Send
) -> ImportRequest:
    """Makes the calls that the request asks for, and puts what they show in their place.

    `draft` is that of `before_samples`. Nothing is called unless every call can be made.
    """
    choices, operations = request.choices, {each.name: each for each in agent.operations}
    if len(choices.samples) > limits.SAMPLES_PER_IMPORT:
        raise TooLarge(f"samples: one import makes {limits.SAMPLES_PER_IMPORT} calls at most.")
    names = OperationNames(agent, stems_of(agent.operations, draft.baseline.stems))
    allowed = {names.one("sample_effects", each) for each in choices.sample_effects}
    inputs = {names.one("samples", given): input for given, input in choices.samples.items()}
    calls = [
        (operations[name], *_offer(draft, name, allowed), _input(operations[name], input))
        for name, input in inputs.items()
    ]
    found = dict(request.sampled)
    for operation, manifest, capability, input in calls:
        data = await _answer(operation, send(manifest, capability, input))
        found[operation.name] = _fields_in(data, operation)
    return replace(request, sampled=found, choices=replace(choices, samples={}, sample_effects=()))


def over_http(request: ImportRequest, outbound: Outbound) -> Send:
    async def send(manifest: Manifest, capability: Capability, input: dict[str, Any]) -> Result:
        runtime = manifest.runtime
        if not (isinstance(runtime, ForeignRuntime) and runtime.url):
            raise InvalidRequest("samples: the agent has no address to call. Give one with --url.")
        calling = await asyncio.to_thread(kinds.calling, kinds.kind_of(runtime))
        sources.require_intended(request, runtime.url)
        secrets = CredentialRedactor(request.credential, runtime.url)
        try:
            key = await sources.key_for(request, outbound)
            secrets = CredentialRedactor(key, runtime.url)
            access = Access(outbound=outbound, credential=key)
            assignment = _assignment(capability, input)
            result = await calling.call(runtime, Call(access, assignment, wanted_parts(capability)))
        except OutboundError as fault:
            result = Failure(message=str(fault))
        if isinstance(result, Failure):
            return replace(result, message=secrets.redact_error(result.message))
        return Success(secrets.redact(result.data)) if isinstance(result, Success) else result

    return send


def with_sampled(agent: ForeignAgent, found: Mapping[str, list[SampledField]]) -> ForeignAgent:
    """A source that has come to describe an output itself is believed over the sample."""

    def extended(operation: Operation) -> Operation:
        paths = {each.path for each in operation.outputs}
        new = (each for each in found.get(operation.name, ()) if each.path not in paths)
        return replace(operation, outputs=(*operation.outputs, *map(_as_output, new)))

    return replace(agent, operations=[*map(extended, agent.operations)]) if found else agent


def _as_output(field: SampledField) -> ForeignField:
    schema = {"type": field.type} if field.type else {}
    return ForeignField(name=field.name, path=field.path, schema=schema, required=False)


def _offer(draft: Draft, name: str, allowed: set[str]) -> tuple[Manifest, Capability]:
    if not (manifest := draft.manifest) or name not in draft.baseline.ids:
        raise InvalidRequest(f"samples: {quoted(name)} is not among the imported operations.")
    capability = next(it for it in manifest.capabilities if it.id == draft.baseline.ids[name])
    if manifest.effects_of(capability) and name not in allowed:
        raise InvalidRequest(
            f"samples: {quoted(name)} may change something, so it was not called. If it changes "
            "nothing, say so with --read-only. To call it all the same, use --sample-effects."
        )
    return manifest, capability


def _input(operation: Operation, given: dict[str, Any]) -> dict[str, Any]:
    """In the agent's shape. A required input that is not given takes its default or its example."""
    by_name = {snake_case(each.name): each for each in operation.inputs}
    by_name |= {name: each for each in operation.inputs for name in (each.name, each.path)}
    for name in given.keys() - by_name.keys():
        hint = did_you_mean(name, by_name)
        cause = f"{quoted(operation.name)} has no input {quoted(name)}."
        raise InvalidRequest(f"samples: {cause}{hint}")
    values = {by_name[name].path: value for name, value in given.items()}
    for field in (it for it in operation.inputs if it.required and it.path not in values):
        offered = (field.schema.get("default"), *(field.schema.get("examples") or ()))
        values[field.path] = next((each for each in offered if each is not None), None)
        if values[field.path] is None:
            raise InvalidRequest(
                f"samples: {quoted(operation.name)} needs a value for {quoted(field.name)}."
            )
    shaped: dict[str, Any] = {}
    for path, value in values.items():
        put_at(shaped, path_of("", {"": path}), value)
    return shaped


def _assignment(capability: Capability, input: dict[str, Any]) -> Assignment:
    now = datetime.now(UTC)
    return Assignment(
        capability=capability.id,
        input=input,
        task_id=new_id("task", now),
        step_id=new_id("step", now),
        attempt_id=new_id("attempt", now),
        deadline=now + timedelta(seconds=limits.SAMPLE_SECONDS),
        timeout_seconds=limits.SAMPLE_SECONDS,
        max_tool_calls=capability.max_tool_calls,
    )


async def _answer(operation: Operation, calling: Awaitable[Result]) -> dict[str, Any]:
    cause = f"It did not answer within {limits.SAMPLE_SECONDS} s."
    with suppress(TimeoutError):
        result = await asyncio.wait_for(calling, limits.SAMPLE_SECONDS)
        if isinstance(result, Success):
            return result.data
        cause = result.message[:500] if isinstance(result, Failure) else "It asked a question."
    raise InvalidRequest(f"The sample call of {quoted(operation.name)} failed. {cause}")


def _fields_in(data: dict[str, Any], operation: Operation) -> list[SampledField]:
    wholes = (it for it in operation.outputs if type_of(it.schema) in (None, "string", "object"))
    found = {
        field.path: field
        for whole in wholes
        if not whole.schema.get("properties")
        for field in _parts_of(value_at(data, path_of("", {"": whole.path})), whole.path)
    }
    return list(found.values())[: limits.SAMPLED_FIELDS]


def _parts_of(whole: Any, path: str) -> Iterator[SampledField]:
    whole = json_in(whole) if isinstance(whole, str) else whole
    # A message's data is reached by its keys alone.
    is_message = path in (TEXT, DATA, OTHER_DATA)
    if isinstance(whole, list) and path == TEXT:
        yield SampledField("items", DATA, "array")
    for name, value in whole.items() if isinstance(whole, dict) else ():
        if 0 < len(name) <= limits.NAME_CHARS and name.isprintable() and name[0] != "$":
            with suppress(InvalidRequest):
                at = path_to(name, "" if is_message else path)
                yield SampledField(name, at, _TYPES.get(type(value)))

"""Handlers: deriving a capability from a function, calling it, and encoding its result."""

import inspect
import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from decimal import Decimal
from types import AsyncGeneratorType, GeneratorType
from typing import Any, Required, TypedDict

from msgspec.structs import replace

from piecework.rules.streams import StreamedText
from piecework.sdk.agent.concurrency import call_sync_or_async
from piecework.sdk.agent.context import Context, InputRequired
from piecework.sdk.agent.generators import drain
from piecework.sdk.agent.log_capture import capture_records, current_log
from piecework.sdk.agent.signatures import RESULT, Signature
from piecework.sdk.agent.tracing import handler_span
from piecework.sdk.agent.type_hints import to_plain
from piecework.sdk.errors import AgentError
from piecework_schemas import limits, wire
from piecework_schemas.errors import InvalidManifest
from piecework_schemas.manifests import Capability, Entries, entry_of, path_of
from piecework_schemas.messages import Failure, Result, Success
from piecework_schemas.money import Money
from piecework_schemas.names import snake_case
from piecework_schemas.prices import Price

log = logging.getLogger("piecework.agent")

# Customers read these, so they carry nothing of the exception or of the result.
CRASHED = Failure(message="The agent failed. Its seller's log has the cause.")
_UNENCODABLE = Failure("invalid_result", "The agent's result is not an object that JSON can hold.")


class CapabilityOptions(TypedDict, total=False):
    """A capability's keys in a manifest. A `price` that is one amount is the base fee."""

    price: Required[str | Decimal | Money | Price | Mapping[str, Any]]
    title: str
    description: str
    use_when: str
    not_for: str
    inputs: Sequence[str]
    optional_inputs: Sequence[str]
    outputs: Sequence[str]
    optional_outputs: Sequence[str]
    fields: Sequence[Mapping[str, Any]]
    streams: str
    mapping: Mapping[str, str | Mapping[str, str]]
    requires: Sequence[str]
    effects: Sequence[str]
    undo: str
    timeout_seconds: float
    max_tool_calls: int
    checks: Mapping[str, Mapping[str, Any]]
    accepts_checks: bool
    checker: Mapping[str, Any]
    memory: bool
    hire_budget: str | Decimal | Money
    examples: Sequence[Mapping[str, Any]]


def declare(
    capability_id: str, terms: CapabilityOptions, function: Callable[..., Any], signature: Signature
) -> Capability:
    """Build the capability. The decorator's options override what the function implies."""
    entry: dict[str, Any] = {"id": capability_id, "description": inspect.getdoc(function)}
    mapping = wire.convert(terms.get("mapping", {}), Entries, InvalidManifest)
    field_names = {entry_of(name, mapping).path or name: name for name in mapping}
    implied = {"inputs": signature.inputs} if "inputs" not in terms else {}
    implied |= {"outputs": signature.outputs()} if "outputs" not in terms else {}
    renamed = _in_snake_case(n for own in implied.values() for n in own if n not in field_names)
    for key, own in implied.items():
        entry |= _field_lists(key, own, field_names | renamed)
    entry |= terms
    if renamed:
        entry["mapping"] = {new: old for old, new in renamed.items()} | {**terms.get("mapping", {})}
    if "streams" in terms and "outputs" not in terms and signature.returns_one_value:
        entry["outputs"] = [terms["streams"]]
    if signature.is_generator:
        entry |= _streamed_output(entry)
    if "price" in terms and not isinstance(terms["price"], Price | Mapping):
        entry["price"] = {"base": terms["price"]}
    _require_complete(entry)
    capability = wire.convert(entry, Capability, InvalidManifest)
    _require_parameters_covered(signature, capability)
    if signature.returns_one_value and len(capability.all_outputs) > 1:
        raise InvalidManifest("it returns one value, so it can have only one output.")
    fields = {
        each.name: each for each in (*signature.fields(capability), *(capability.fields or ()))
    }
    return replace(capability, fields=tuple(fields.values()))


def _streamed_output(entry: dict[str, Any]) -> dict[str, Any]:
    """For a generator with one output, `streams` and `outputs` imply each other."""
    if "streams" in entry:
        return {"outputs": entry["outputs"] or [entry["streams"]]}
    if len(outputs := entry["outputs"] or [RESULT]) != 1:
        raise InvalidManifest('name the output that it yields, as in streams="summary".')
    return {"outputs": outputs, "streams": outputs[0]}


def _in_snake_case(names: Iterable[str]) -> dict[str, str]:
    """A field's name for each Python name that cannot be one, such as `windSpeed`."""
    return {name: snake_case(name) for name in names if name != name.lower() or name[0] == "_"}


def _field_lists(
    key: str, own: dict[str, bool], field_names: dict[str, str]
) -> dict[str, list[str]]:
    named = {field_names.get(name, name): required for name, required in own.items()}
    return {
        key: [name for name, required in named.items() if required],
        f"optional_{key}": [name for name, required in named.items() if not required],
    }


def _require_complete(entry: dict[str, Any]) -> None:
    if not entry["description"]:
        raise InvalidManifest(
            "give the function a docstring. Customers read it as the description."
        )
    if not entry["outputs"]:
        raise InvalidManifest(
            'name what it gives, as in outputs=["summary"], or annotate its result with a '
            "type such as str, or a dataclass, Struct, TypedDict or model with a required field."
        )


def _require_parameters_covered(signature: Signature, capability: Capability) -> None:
    covered = {path_of(name, capability.mapping)[0] for name in capability.inputs}
    for name, required in signature.inputs.items():
        if required and name not in covered:
            raise InvalidManifest(
                f'the parameter "{name}" is not a required input. Add it, or give it a default.'
            )


class Handler:
    """The function behind one capability."""

    def __init__(
        self, capability_id: str, terms: CapabilityOptions, function: Callable[..., Any]
    ) -> None:
        self._function = function
        self._signature = Signature(function, has_named_outputs="outputs" in terms)
        self.capability = declare(capability_id, terms, function, self._signature)
        #: A plain `def` runs in a thread, which cannot be stopped unless it yields.
        self.is_cancellable = inspect.iscoroutinefunction(function) or self._signature.is_generator
        capture_records()

    async def answer(
        self, input: dict[str, Any], context: Context, max_bytes: int
    ) -> tuple[bytes, bool]:
        """Run the function. Returns the encoded result, and whether it is a success."""
        capture = current_log.set(context.log)
        try:
            return await self._encoded_result(input, context, max_bytes)
        finally:
            current_log.reset(capture)

    async def _encoded_result(
        self, input: dict[str, Any], context: Context, max_bytes: int
    ) -> tuple[bytes, bool]:
        try:
            with handler_span(context._traceparent, self.capability.id):
                result = await self._result(input, context)
            body = wire.encode(result)
        except Exception:
            log.exception("%s returned what cannot be sent", self._name(context))
            return wire.encode(_UNENCODABLE), False
        if len(body) > max_bytes:
            message = f"The result is {len(body):,} bytes, and the limit is {max_bytes:,}."
            log.error("%s: %s", self._name(context), message)
            return wire.encode(Failure("result_too_large", message)), False
        return body, isinstance(result, Success)

    async def _result(self, input: dict[str, Any], context: Context) -> Result:
        try:
            value = await call_sync_or_async(
                self._function, **self._signature.arguments(input, context)
            )
            if isinstance(value, AsyncGeneratorType | GeneratorType):
                value = await drain(value, context)
        except AgentError as error:
            message = error.message[: limits.MESSAGE_CHARS]
            return Failure(error.code, message, error.retryable, error.nothing_done)
        except (Exception, SystemExit, InputRequired, BaseExceptionGroup):
            if inquiry := context._run_state.inquiry:
                return inquiry
            log.exception("%s failed", self._name(context))
            return CRASHED
        return context._run_state.success(self._outputs(value, context._run_state.streamed))

    def _outputs(self, value: object, streamed: StreamedText | None) -> dict[str, Any]:
        if self._signature.returns_one_value and (value is not None or not streamed):
            value = {path_of(self.capability.outputs[0], self.capability.mapping)[0]: value}
        if not (streamed and self.capability.streams):
            return _output_fields(value)
        fields = {} if value is None else _output_fields(value)
        name, *inner = path_of(self.capability.streams, self.capability.mapping)
        return fields if inner else {str(name): streamed.read()} | fields

    def _name(self, context: Context) -> str:
        return f"{self.capability.id} ({context.task_id})"


def _output_fields(value: object) -> dict[str, Any]:
    """A result's fields. A value of None counts as an optional output that was left out."""
    fields = to_plain(value)
    if not isinstance(fields, Mapping):
        raise TypeError(f"expected a dict, dataclass or Struct, not {type(value).__name__}")
    return {name: field for name, field in fields.items() if field is not None}

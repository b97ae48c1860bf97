"""The handler that sells a framework's agent: its fields, and its conversation's history."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from piecework.sdk.agent import type_hints
from piecework.sdk.agent.context import Context
from piecework.sdk.agent.signatures import RESULT
from piecework.sdk.frameworks.answers import AnswerChanged, AnswerStream
from piecework.sdk.frameworks.bindings import MESSAGE, REPLY, Binding, Call, Input, record
from piecework.sdk.frameworks.runs import Run
from piecework_schemas import limits, wire
from piecework_schemas.manifests import unnamed_effect

#: An agent may well have an input called "context".
_CONTEXT = "_piecework_context"


class Offer:
    """One capability. `terms` and `handler()` are what `Agent.capability` takes."""

    def __init__(
        self,
        id: str,
        binding: Binding,
        terms: Mapping[str, Any],
        *,
        returns: Any,
        streaming: bool,
        options: Mapping[str, Any],
    ) -> None:
        binding.fit_to(terms)
        self._binding, self._options = binding, options
        self._result = returns or binding.result
        self._message = self._message_name(terms)
        self._inputs = self._inputs_for(terms)
        #: The name of the only output, unless the result is a record of outputs.
        self._output = self._output_name(terms)
        self.terms = dict(terms)
        if streaming and binding.can_stream and self._result is str:
            self.terms.setdefault("streams", self._output)
        if binding.has_effects:
            self.terms.setdefault("effects", [unnamed_effect(id)])
        self._is_streaming = streaming and binding.can_stream and "streams" in self.terms

    def _message_name(self, terms: Mapping[str, Any]) -> str | None:
        others = (name for name in terms.get("inputs", ()) if name not in self._binding.inputs)
        return next(others, MESSAGE) if self._binding.is_chat else None

    def _inputs_for(self, terms: Mapping[str, Any]) -> dict[str, Input]:
        inputs = {self._message: Input(str)} if self._message else {}
        inputs |= self._binding.inputs
        if "inputs" not in terms:
            return inputs
        named = {*terms["inputs"], *terms.get("optional_inputs", ()), self._message}
        return {name: each for name, each in inputs.items() if name in named}

    def _output_name(self, terms: Mapping[str, Any]) -> str | None:
        parts = type_hints.parts_of(self._result) or {}
        if parts and ("outputs" in terms or any(part.is_required for part in parts.values())):
            return None
        is_reply = self._result is str and self._binding.is_chat
        return str(next(iter(terms.get("outputs", ())), REPLY if is_reply else RESULT))

    def handler(self, description: str) -> Callable[..., Any]:
        """A function with the signature that the seller would have written."""

        async def answer(**arguments: Any) -> object:
            return await self._answer(arguments.pop(_CONTEXT), arguments)

        inputs = self._inputs | {_CONTEXT: Input(Context)}
        answer.__doc__ = self._binding.description or description
        answer.__annotations__ = {name: each.hint for name, each in inputs.items()}
        answer.__annotations__["return"] = self._record()
        answer.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
            [_parameter(name, each) for name, each in inputs.items()]
        )
        return answer

    def _record(self) -> Any:
        if not self._output:
            return self._result
        schema = type_hints.schema_of(self._result, is_result=True)
        return record({self._output: type_hints.TypedValue(True, schema)})

    async def _answer(self, context: Context, input: dict[str, Any]) -> object:
        try:
            return await self._outputs(context, input)
        except AnswerChanged:
            self._is_streaming = False
            context.log("This instance streams it no more. To never try, give streaming=False.")
            raise

    async def _outputs(self, context: Context, input: dict[str, Any]) -> object:
        message = input.pop(self._message) if self._message else None
        history = _history(context) if self._message else []
        if message is not None:
            input = input | {"messages": message} if self._binding.inputs else message
        run, answer = Run(context), AnswerStream(context, is_on=self._is_streaming)
        call = Call(input, run, answer, self._options, history)
        output = await run.complete(self._binding.run(call))
        outputs = self._as_outputs(output, context)
        if context.streams and isinstance(text := outputs.get(context.streams), str):
            outputs[context.streams] = answer.whole(text)
        if message is not None and context.conversation:
            _keep(context, history, message, _as_text(outputs.get(self._output or REPLY, outputs)))
        return outputs

    def _as_outputs(self, output: object, context: Context) -> dict[str, Any]:
        if self._output:
            return {self._output: _as_text(output) if self._result is str else output}
        if not isinstance(fields := type_hints.to_plain(output), dict):
            raise TypeError(f"the agent answered with {type(output).__name__}, not {self._result}")
        return {name: fields[name] for name in fields if name in context._capability.all_outputs}


def _parameter(name: str, input: Input) -> inspect.Parameter:
    default = inspect.Parameter.empty if input.is_required else None
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default)


def _as_text(value: object) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return wire.encode(type_hints.to_plain(value)).decode()


def _history(context: Context) -> list[dict[str, str]]:
    """The listing's other capabilities share the state, and may keep anything in it."""
    return list(context.state.get("history", ())) if isinstance(context.state, dict) else []


def _keep(context: Context, history: list[dict[str, str]], message: str, reply: str) -> None:
    """Keeps the latest turns that fit."""
    others = context.state if isinstance(context.state, dict) else {}
    turn = [{"role": "user", "content": message}, {"role": "assistant", "content": reply}]
    kept = history + turn
    while kept and len(wire.encode(others | {"history": kept})) > limits.STATE_BYTES:
        del kept[:2]
    context.state = others | {"history": kept}

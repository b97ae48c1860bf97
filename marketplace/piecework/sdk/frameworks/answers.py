"""Streaming a model's answer, although any of its turns may end in a tool call instead."""

from collections.abc import Hashable

from piecework.sdk.agent.context import Context
from piecework.sdk.errors import AgentError

#: A turn that may call tools is held back until it is longer than a remark such as "Let me check."
_HELD_CHARS = 200
_BETWEEN_TURNS = "\n\n"


class AnswerChanged(AgentError):
    """The agent did not keep the text that the customer has been shown."""

    def __init__(self) -> None:
        super().__init__("answer_changed", "The agent withdrew its answer.", retryable=True)


class AnswerStream:
    """A short remark before a tool call becomes progress. A long one stays in the answer."""

    def __init__(self, context: Context, *, is_on: bool) -> None:
        self.is_on = is_on
        self._context = context
        self._earlier = ""
        self._turn: Hashable = None
        self._held = ""
        self._shown: list[str] = []
        self._has_called_tool = False

    def add(self, turn: Hashable, text: str, *, may_call_tools: bool) -> None:
        if not (self.is_on and text):
            return
        if turn != self._turn or self._has_called_tool:
            self._end_turn()
            self._turn = turn
        if not self._shown:
            text = self._held = (self._held + text).lstrip()
            if len(text) <= (_HELD_CHARS if may_call_tools else 0):
                return
            if self._earlier:
                self._context.stream(_BETWEEN_TURNS)
        self._shown.append(text)
        self._context.stream(text)

    def note_tool_call(self) -> None:
        if self._held and not (self._shown or self._has_called_tool):
            self._context.progress(self._held.strip())
        self._has_called_tool = True

    def whole(self, final: str) -> str:
        """The result's text, which begins with everything that was shown."""
        if self._has_called_tool or not final.lstrip().startswith("".join(self._shown).rstrip()):
            self._end_turn()
        return self._joined(final.lstrip()) if self._earlier else final

    def _end_turn(self) -> None:
        if self._shown and not self._has_called_tool:
            self._context.log("The agent's answer is not the text that its model wrote.")
            raise AnswerChanged
        if self._shown:
            self._earlier = self._joined("".join(self._shown))
        self._held, self._shown, self._has_called_tool = "", [], False

    def _joined(self, text: str) -> str:
        return f"{self._earlier}{_BETWEEN_TURNS}{text}" if self._earlier else text

"""The loop's conversation memory: recent turns, a running summary, and the marketplace's notes.

The first two are kept in the conversation's state, so that any instance can take the next turn.
"""

from collections.abc import Iterator
from contextlib import suppress

from msgspec import Struct

from piecework.kit.figures import figures_in
from piecework.kit.models import Message, Model
from piecework.kit.tool_calls import Observation, as_messages
from piecework.kit.truncation import clipped
from piecework.sdk.agent.context import Context
from piecework_adapters.llm.interfaces import ModelError
from piecework_schemas import limits, wire
from piecework_schemas.errors import InvalidRequest, PieceworkError, TooLarge

_RECENT_TURNS = 5
#: The model is asked for a summary after the first number of turns. If it still fails after the
#: second, the summary is made by truncation.
_SUMMARY_TURNS = (8, 10)
_SUMMARY_CHARS = 1_500
_TURN_CHARS = 2_000
_RECALLED_NOTES = 3
_CUSTOMERS_FIGURES = 200
_FIGURE_CHARS = 40
#: The other half of the state is left for the seller's own use.
_STATE_BYTES = limits.STATE_BYTES // 2
_KEY = "loop"
_SAID = "The customer said: "
_SUMMARIZE = (
    "Rewrite the summary so that it covers the new turns too, in 150 words at most. Keep every "
    "fact, name, number and preference that the customer gave, what was decided, and what is "
    "still open. Leave out what a tool can look up again. Reply with the summary alone."
)


class Turn(Struct):
    said: str
    answered: str
    observations: list[Observation] = []


class _MemoryState(Struct):
    summary: str = ""
    #: The recent ones, and any older ones that the summary does not cover yet.
    turns: list[Turn] = []
    unsummarized: int = 0
    #: The numbers that the customer gave. A model wrote the summary, so that is no source for them.
    figures: list[str] = []


class Memory:
    def __init__(self, context: Context) -> None:
        if not isinstance(context.state, dict | None):
            raise InvalidRequest(f'The loop keeps context.state["{_KEY}"], so that must be a dict.')
        self._context = context
        self._state = wire.convert((context.state or {}).get(_KEY, {}), _MemoryState)
        self._notes: list[str] = []

    async def recall(self, message: str) -> None:
        """Loads relevant notes. They are optional, so an error is ignored."""
        if self._context._capability.memory:
            shown = {_note(turn.said) for turn in self._state.turns} | {_note(message)}
            query = message[: limits.SEARCH_CHARS]
            with suppress(PieceworkError):
                notes = await self._context.recall(query, limit=limits.RECALLED_NOTES)
                texts = (note.text for note in notes if note.kind == "decision")
                self._notes = [text for text in texts if text not in shown][:_RECALLED_NOTES]

    def messages(self) -> list[Message]:
        """The history. No message has the system role, because all contain the customer's words."""
        earlier = {
            "Notes from earlier": "\n".join(self._notes),
            "Summary of this conversation so far": self._state.summary,
        }
        messages: list[Message] = [
            {"role": "user", "content": f"[{title}]\n{text}\n[End]"}
            for title, text in earlier.items()
            if text
        ]
        for turn in self._state.turns:
            messages.append({"role": "user", "content": turn.said})
            messages += as_messages(turn.observations, self._context.now, len(messages))
            messages.append({"role": "assistant", "content": turn.answered})
        return messages

    def observations(self) -> list[Observation]:
        return [each for turn in self._state.turns for each in turn.observations]

    def words(self) -> list[str]:
        return [self._state.summary, *self._notes, *(turn.said for turn in self._state.turns)]

    def customers_figures(self) -> Iterator[str]:
        yield from self._state.figures
        yield from figures_in("\n".join(note for note in self._notes if note.startswith(_SAID)))

    async def keep(self, turn: Turn, model: Model) -> None:
        """Records a turn. The marketplace stores it only if the result is verified."""
        if self._context._capability.memory:
            with suppress(TooLarge):
                self._context.remember(_note(turn.said))
        if self._context.conversation:
            self._add(turn)
            await self._summarize(model)
            self._shrink()
            self._context.state = (self._context.state or {}) | {_KEY: wire.to_plain(self._state)}

    def _add(self, turn: Turn) -> None:
        state = self._state
        given = [each for each in figures_in(turn.said) if len(each) <= _FIGURE_CHARS]
        state.figures = list(dict.fromkeys(state.figures + given))[-_CUSTOMERS_FIGURES:]
        state.turns.append(_within(turn, _TURN_CHARS))
        state.unsummarized += 1

    async def _summarize(self, model: Model) -> None:
        state = self._state
        if state.unsummarized < _SUMMARY_TURNS[0]:
            return
        turns = state.turns[-state.unsummarized :]
        lines = (f"Customer: {turn.said}\nAgent: {turn.answered}" for turn in turns)
        material = f"Summary:\n{state.summary or 'None yet.'}\n\nNew turns:\n" + "\n".join(lines)
        try:
            summary = await model.write(_SUMMARIZE, material, self._context)
        except ModelError:
            if state.unsummarized < _SUMMARY_TURNS[1]:
                return
            summary = _by_rule(state.summary, turns)
        state.summary, state.unsummarized = clipped(summary, _SUMMARY_CHARS), 0

    def _shrink(self) -> None:
        """Shrinks the state to fit.

        The oldest results go first, as they can be fetched again. Then text is truncated.
        """
        state = self._state
        state.turns = state.turns[-max(_RECENT_TURNS, state.unsummarized) :]
        for age, turn in zip(range(len(state.turns), 0, -1), state.turns, strict=True):
            if age > _RECENT_TURNS or self._is_too_large() or _is_too_deep(turn):
                turn.observations = []
        most_chars = _TURN_CHARS
        while self._is_too_large() and (most_chars := most_chars // 2):
            state.turns = [_within(turn, most_chars) for turn in state.turns]

    def _is_too_large(self) -> bool:
        return len(wire.encode(self._state)) > _STATE_BYTES


def _is_too_deep(turn: Turn) -> bool:
    return wire.is_too_deep({_KEY: wire.to_plain(_MemoryState(turns=[turn]))})


def _within(turn: Turn, most_chars: int) -> Turn:
    said, answered = (clipped(text, most_chars) for text in (turn.said, turn.answered))
    return Turn(said, answered, turn.observations)


def _by_rule(summary: str, turns: list[Turn]) -> str:
    """A summary without a model: the old one in half the space, and each message's start."""
    opening = f"{clipped(summary, _SUMMARY_CHARS // 2)}\n{_SAID}".lstrip()
    share = (_SUMMARY_CHARS - len(opening)) // len(turns) - 1
    return opening + "\n".join(clipped(turn.said, share) for turn in turns)


def _note(said: str) -> str:
    return clipped(_SAID + said, limits.NOTE_CHARS)

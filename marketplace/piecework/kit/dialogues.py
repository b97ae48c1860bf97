"""A conversation that fills slots, makes an offer, reads it back, and acts once it is confirmed."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, Literal

from msgspec import Struct

from piecework.kit.confirmations import is_confirmation
from piecework.kit.slots import Slots, Values
from piecework.sdk.context import Context
from piecework_schemas import wire
from piecework_schemas.errors import InvalidManifest, InvalidRequest

Stage = Literal["greeting", "collecting", "offered", "confirming", "done"]

_KEY = "dialogue"


class Heard(Struct, frozen=True):
    """What a parser reports of a message. It has no way to report a confirmation."""

    #: "proceed", "decline" and "restart" move the dialogue. Any others are the agent's own.
    intents: frozenset[str] = frozenset()
    #: None empties a slot.
    slots: dict[str, Any] = {}


class Turn(Struct, frozen=True, kw_only=True):
    """Where a message has left the dialogue, for the agent to put into words."""

    heard: Heard
    stage: Stage
    #: Each slot and derived value, or None where it is missing.
    values: Values
    #: The names of the values that this message changed or dropped.
    changed: frozenset[str]
    #: What `act` gave, for as long as the stage is "done".
    outcome: Any
    #: Whether this message was the confirmation.
    acted: bool


class _Place(Struct):
    stage: Stage = "greeting"
    values: Values = {}
    #: The step that first read the offer back.
    key: str = ""
    outcome: Any = None


class Dialogue:
    """The last of `derived` is the offer. Only a plain confirmation of its read-back runs `act`."""

    def __init__(
        self,
        *,
        slots: Mapping[str, Sequence[str]],
        derived: Sequence[Callable[..., Any]],
        parse: Callable[[str, Stage, Values, Context], Awaitable[Heard]],
        respond: Callable[[Turn, Context], str],
        read_back: Callable[[Any, Context], str],
        act: Callable[[Any, str, Context], Awaitable[Any]],
    ) -> None:
        if not derived:
            raise InvalidManifest("A dialogue needs an offer. Give its function last in `derived`.")
        self._slots = Slots(slots, derived)
        self._offer = derived[-1].__name__
        self._parse = parse
        self._respond = respond
        self._read_back = read_back
        self._act = act

    async def run(self, message: str, context: Context) -> tuple[str, Stage]:
        """The reply to a message, and the stage that it leads to."""
        before = self._recalled(context)
        is_yes = is_confirmation(message)
        if acted := is_yes and before.stage == "confirming":
            heard, after = Heard(), await self._done(before, context)
        else:
            heard = await self._hear(message, is_yes, before, context)
            after = self._moved(before, heard, context.step_id)
        context.state = (context.state or {}) | {_KEY: wire.to_plain(after)}
        return self._reply(_turn(heard, before, after, acted), context), after.stage

    def _recalled(self, context: Context) -> _Place:
        if not isinstance(context.state, dict | None):
            raise InvalidRequest(
                f'A dialogue keeps context.state["{_KEY}"], so that must be a dict.'
            )
        place = wire.convert((context.state or {}).get(_KEY, {}), _Place)
        values = self._slots.filled(place.values, {})
        # A new version of the agent may have other values, and then nothing has been read back.
        is_intact = values.keys() == place.values.keys()
        return _Place(place.stage if is_intact else "greeting", values, place.key, place.outcome)

    async def _done(self, place: _Place, context: Context) -> _Place:
        outcome = await self._act(place.values[self._offer], place.key, context)
        return _Place("done", place.values, outcome=wire.to_plain(outcome))

    async def _hear(self, message: str, is_yes: bool, place: _Place, context: Context) -> Heard:
        if is_yes and place.stage in ("offered", "done"):
            return Heard(frozenset({"proceed"}))
        return await self._parse(message, place.stage, dict(place.values), context)

    def _moved(self, place: _Place, heard: Heard, step_id: str) -> _Place:
        if "restart" in heard.intents:
            place = _Place("collecting")
        values = self._slots.filled(place.values, heard.slots)
        stage = self._next_stage(place, values, heard)
        if stage == place.stage:
            return _Place(stage, values, place.key, place.outcome)
        return _Place(stage, values, step_id if stage == "confirming" else "")

    def _next_stage(self, place: _Place, values: Values, heard: Heard) -> Stage:
        if (offer := values[self._offer]) is None:
            is_idle = not heard.slots and "proceed" not in heard.intents
            return "greeting" if place.stage == "greeting" and is_idle else "collecting"
        if place.stage in ("greeting", "collecting") or offer != place.values[self._offer]:
            return "offered"
        if place.stage == "done":
            return "done"
        if "decline" in heard.intents:
            return "offered"
        return "confirming" if "proceed" in heard.intents else place.stage

    def _reply(self, turn: Turn, context: Context) -> str:
        """The read-back ends every reply while it is open, so a yes can answer nothing else."""
        parts = [self._respond(turn, context)]
        if turn.stage == "confirming":
            parts.append(self._read_back(turn.values[self._offer], context))
        return "\n".join(filter(None, parts))


def _turn(heard: Heard, before: _Place, after: _Place, acted: bool) -> Turn:
    changed = (name for name, value in after.values.items() if value != before.values[name])
    return Turn(
        heard=heard,
        stage=after.stage,
        values=dict(after.values),
        changed=frozenset(changed),
        outcome=after.outcome,
        acted=acted,
    )

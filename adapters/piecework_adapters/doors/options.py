"""What a caller may say of a task besides its input. The names are the same at every door."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

from msgspec import Meta, Struct
from msgspec.structs import replace

from piecework_schemas import limits, wire
from piecework_schemas.money import Money
from piecework_schemas.requests import TaskRequest

_Key = Annotated[str, Meta(pattern=r"^[^\x00]+$", max_length=limits.IDEMPOTENCY_KEY_CHARS)]
_OF_THE_TASK = ("max_price", "agent", "prefer", "conversation", "deadline_seconds")


class Options(Struct, frozen=True):
    """What holds for a whole HTTP request, whatever its body asks for."""

    max_price: Money | None = None
    idempotency_key: _Key | None = None
    agent: str | None = None

    @classmethod
    def read(cls, given: Mapping[str, Any]) -> Self:
        return wire.convert(given, cls)

    def key_in(self, given: Mapping[str, Any]) -> str | None:
        said = self.read({"idempotency_key": given.get("idempotency_key")})
        return said.idempotency_key or self.idempotency_key

    def call(self, id: str, input: object, given: Mapping[str, Any]) -> TaskRequest:
        """`given` is a place that others write to as well, so only known names are taken."""
        chosen = {name: given[name] for name in _OF_THE_TASK if given.get(name) is not None}
        return self.request(chosen | {"capability": id, "input": input})

    def request(self, asked: dict[str, Any]) -> TaskRequest:
        """A quote is left as it is: these options held when it was made."""
        if asked.get("quote"):
            return wire.convert(asked, TaskRequest)
        cap, agent = self.capped_by(asked).max_price, self.agent or asked.get("agent")
        return wire.convert(asked | {"max_price": cap, "agent": agent}, TaskRequest)

    def capped_by(self, given: Mapping[str, Any]) -> Self:
        """Of two caps the lower holds."""
        caps = (self.max_price, self.read({"max_price": given.get("max_price")}).max_price)
        return replace(self, max_price=min((cap for cap in caps if cap is not None), default=None))

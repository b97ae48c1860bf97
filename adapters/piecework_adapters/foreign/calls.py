"""One call to a foreign agent."""

from collections.abc import Mapping

from msgspec import Struct

from piecework_adapters.outbound import Outbound
from piecework_schemas.messages import Assignment


class Access(Struct, frozen=True, kw_only=True):
    """The way to a foreign agent."""

    outbound: Outbound
    #: The seller's secret, which must reach no answer, log or trace.
    credential: str | None = None
    #: To be sent with every request.
    headers: Mapping[str, str] = {}

    def __repr__(self) -> str:
        return "Access(...)"


class Call(Struct, frozen=True):
    """The assignment's `input` is in the agent's own names."""

    access: Access
    assignment: Assignment

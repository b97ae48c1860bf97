"""An account's own defaults for its tasks: the sellers it blocks, its preference and its cap."""

from msgspec import UNSET, Struct
from msgspec.structs import replace

from piecework_schemas import limits, wire
from piecework_schemas.errors import TooLarge
from piecework_schemas.money import Money
from piecework_schemas.requests import Preference, TaskRequest


class TaskDefaults(Struct, frozen=True, omit_defaults=True):
    deny: tuple[str, ...] = ()
    prefer: Preference | None = None
    max_price: Money | None = None

    def applied_to(self, request: TaskRequest) -> TaskRequest:
        """The request's own `prefer` and `max_price` win, and the two deny lists add up."""
        if request.quote:
            return request
        deny = tuple(dict.fromkeys(request.deny + self.deny)) if request.deny else self.deny
        if len(deny) > limits.LISTINGS_PER_FILTER:
            raise TooLarge(
                f"deny: with the {len(self.deny)} that this account blocks, that makes "
                f"{len(deny)}, and a task may deny {limits.LISTINGS_PER_FILTER}. Use allow instead."
            )
        return replace(
            request,
            deny=deny,
            prefer=(self.prefer or UNSET) if request.prefer is UNSET else request.prefer,
            max_price=self.max_price if request.max_price is None else request.max_price,
        )


def stored_defaults(stored: bytes | None) -> TaskDefaults | None:
    return wire.load(stored, TaskDefaults) if stored else None

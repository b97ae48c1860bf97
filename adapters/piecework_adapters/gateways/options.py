"""Task options in gateway requests, such as `max_price`. Their names are the same in every gateway.

Other programs write to the same places, so an unknown name is ignored. A name that resembles an
option, or an option in the wrong place, is refused, because ignoring it could cost its sender
money.
"""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Self

from msgspec import Meta, Struct
from msgspec.structs import replace

from piecework_schemas import limits, wire
from piecework_schemas.errors import InvalidRequest, TooLarge, quoted
from piecework_schemas.money import Money
from piecework_schemas.option_names import OPTIONS, TASK_OPTIONS, misplaced_option, option_like
from piecework_schemas.requests import TaskRequest

_Key = Annotated[str, Meta(pattern=r"^[^\x00]+$", max_length=limits.IDEMPOTENCY_KEY_CHARS)]
#: The keys that lead to a place in a body. The items of a list have the list's own path.
_Path = tuple[str, ...]
_DEEPEST = 6
#: OpenAI's clients have no other place for what is not theirs, so a cap may be put here by mistake.
_OPENAI_LABELS = ("metadata",)


class RequestOptions(Struct, frozen=True):
    """The options from an HTTP request's headers and query, which apply whatever its body says."""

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
        return self.request({"capability": id, "input": input}, given)

    def request(self, asked: Mapping[str, Any], given: Mapping[str, Any]) -> TaskRequest:
        """`asked` is a task request, and `given` a place that may hold more of its options.

        A quote takes only labels, so the caller holds it to this request's cap and listing.
        """
        chosen = merge_options(asked, _options_in(given))
        if asked.get("quote"):
            chosen["max_price"] = asked.get("max_price")
        else:
            chosen = merge_options(chosen, {"max_price": self.max_price, "agent": self.agent})
        return wire.convert(chosen, TaskRequest)

    def capped_by(self, given: Mapping[str, Any]) -> Self:
        """A copy with the lower of the two caps."""
        caps = (self.max_price, self.read({"max_price": given.get("max_price")}).max_price)
        return replace(self, max_price=min((cap for cap in caps if cap is not None), default=None))


def _options_in(given: Mapping[str, Any]) -> dict[str, Any]:
    return {name: given[name] for name in TASK_OPTIONS if given.get(name) is not None}


def merge_options(first: Mapping[str, Any], second: Mapping[str, Any]) -> dict[str, Any]:
    """Merges options from two places. The lower cap wins, and any other conflict is refused."""
    both = {**first, **{name: value for name, value in second.items() if value is not None}}
    for name in OPTIONS:
        if first.get(name) is None or first[name] == both[name]:
            continue
        if name != "max_price":
            raise InvalidRequest(f"{name} is given twice, with different values. Give it once.")
        both[name] = RequestOptions().capped_by(first).capped_by(second).max_price
    return both


class OptionLayout(Struct, frozen=True, kw_only=True):
    """Where a protocol's body has its options."""

    homes: tuple[_Path, ...]
    #: How error messages describe those places.
    home_name: str
    #: The names besides options that are read there.
    others: tuple[str, ...] = ()
    #: The places of the customer's own data, in which no name is an option.
    data: tuple[_Path, ...]

    def refuse_stray_options(self, body: object) -> None:
        for path, name, value in self._entries(body):
            if option := self._meant(path, name, value):
                raise InvalidRequest(
                    f"{quoted('.'.join((*path, name)), 130)} would have no effect, so nothing was "
                    f'run. If you mean "{option}", give it under that name {self.home_name}. '
                    "Otherwise rename it or leave it out."
                )
            if name == "quote" and path in self.homes and value is not None:
                raise InvalidRequest(
                    "A quote cannot be accepted here. Post it to /v1/tasks, or give it to the "
                    "MCP tool Piecework_run as an argument."
                )

    def _meant(self, path: _Path, name: str, value: object) -> str | None:
        if value is None:
            return None
        if path not in self.homes:
            return misplaced_option(name, value)
        option = option_like(name, self.others)
        is_label = option == "agent" and name.lower() != "agent" and "/" not in str(value)
        return None if is_label else option

    def _entries(self, body: object) -> Iterator[tuple[_Path, str, object]]:
        """Yields each key that the gateway does not read, with its path and its value."""
        pending: list[tuple[_Path, object]] = [((), body)]
        size = 0
        for path, part in pending:
            size += len(part) if isinstance(part, dict | list) else 0
            if size > limits.GATEWAY_NAMES:
                raise TooLarge(
                    f"Besides its input, a request may have {limits.GATEWAY_NAMES:,} keys and "
                    "list items in all."
                )
            if isinstance(part, list):
                pending += ((path, item) for item in part)
            for name, value in part.items() if isinstance(part, dict) else ():
                if (*path, name) == _OPENAI_LABELS:
                    pending.append((_OPENAI_LABELS, value))
                elif not self._is_read(path, name):
                    yield path, name, value
                    if len(path) < _DEEPEST:
                        pending.append(((*path, name), value))

    def _is_read(self, path: _Path, name: str) -> bool:
        is_known = path in self.homes and (name in OPTIONS or name in self.others)
        return is_known or (*path, name) in self.data

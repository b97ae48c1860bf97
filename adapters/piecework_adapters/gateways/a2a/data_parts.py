"""The limits of A2A's data parts, which the other side may hold in protobuf's doubles."""

from collections.abc import Iterator
from typing import Any

from piecework_schemas import limits
from piecework_schemas.errors import InvalidInput

#: From this size up, a double cannot hold every whole number.
INEXACT = 2**53
SEND_AS_TEXT = 'Send the fields as JSON in a text part whose mediaType is "application/json".'


def with_integers(value: Any) -> Any:
    """3.0 becomes 3. JSON Schema takes either for the other, but an agent's code may not."""
    if isinstance(value, dict):
        return {key: with_integers(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [with_integers(inner) for inner in value]
    if _is_inexact(value):
        raise InvalidInput(f"A data part cannot carry {value:.0f} exactly. {SEND_AS_TEXT}")
    return int(value) if isinstance(value, float) and value.is_integer() else value


def fits_data_part(value: object, most_values: int = limits.A2A_MESSAGE_VALUES) -> bool:
    """Whether protobuf would carry it unchanged, and quickly."""
    return not is_too_large(value, most_values=most_values) and not any(
        isinstance(inner, int) and _is_inexact(inner) for inner, _ in _values(value)
    )


def is_too_large(
    value: object, outer_levels: int = 0, most_values: int = limits.A2A_VALUES
) -> bool:
    """Values are read one by one in Python, which blocks the event loop."""
    return any(
        count >= most_values or depth > limits.A2A_DATA_DEPTH + outer_levels
        for count, (_, depth) in enumerate(_values(value))
    )


def _is_inexact(value: object) -> bool:
    return isinstance(value, int | float) and abs(value) >= INEXACT


def _values(value: object) -> Iterator[tuple[object, int]]:
    pending = [(iter([value]), 0)]
    while pending:
        inners, depth = pending.pop()
        for inner in inners:
            yield inner, depth
            if isinstance(inner, dict | list):
                pending.append(
                    (iter(inner.values() if isinstance(inner, dict) else inner), depth + 1)
                )

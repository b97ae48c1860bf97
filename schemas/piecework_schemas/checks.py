"""Rules that a seller or a customer sets on an output field, beyond its schema."""

from typing import Annotated

from msgspec import Meta, Struct

from piecework_schemas import limits
from piecework_schemas.names import Label

_Length = Annotated[int, Meta(ge=0, le=limits.RESULT_BYTES)]
_Words = Annotated[tuple[Label, ...], Meta(max_length=limits.WORDS_PER_CHECK)]


class Check(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A range for a number; a length for a text or a list; words, in any case, for a text."""

    min: Annotated[float | None, Meta(description="The least that a number may be.")] = None
    max: Annotated[float | None, Meta(description="The most that a number may be.")] = None
    min_length: Annotated[
        _Length | None, Meta(description="The fewest characters of a text, or items of a list.")
    ] = None
    max_length: Annotated[
        _Length | None, Meta(description="The most characters of a text, or items of a list.")
    ] = None
    contains: Annotated[_Words, Meta(description="Words that a text must all have.")] = ()
    excludes: Annotated[_Words, Meta(description="Words that a text must not have.")] = ()

    def __post_init__(self) -> None:
        for low, high in ((self.min, self.max), (self.min_length, self.max_length)):
            if low is not None and high is not None and low > high:
                raise ValueError(f"nothing is at least {low:g} and at most {high:g}")

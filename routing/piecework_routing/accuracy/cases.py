"""A case: one input, and the answers that a cross-check has gathered for it so far."""

from msgspec import Struct

from piecework_routing.accuracy.digests import InputDigest, OutputDigest
from piecework_routing.offers import Offer

#: Inputs of up to this size are in class 0, and each further class is four times as large.
_SMALL_INPUT_BITS = 10
SIZE_CLASSES = 7


class Answer(Struct, frozen=True):
    offer: Offer
    values: OutputDigest


class Case(Struct):
    customer_id: str
    input: InputDigest
    #: Whether no answer has been delivered yet. Otherwise the first one has.
    before: bool
    #: The size that the policy was given when it found the check due.
    input_size: int | None = None
    answers: list[Answer] = []
    #: The listings that were asked and gave no result.
    failures: set[str] = set()

    def add(self, offer: Offer, values: OutputDigest) -> None:
        self.answers.append(Answer(offer, values))

    def failed(self, offer: Offer) -> None:
        self.failures.add(offer.listing_id)

    def by_listing(self) -> list[list[Answer]]:
        """Each listing's answers, in the order in which the listings were first asked."""
        grouped: dict[str, list[Answer]] = {}
        for answer in self.answers:
            grouped.setdefault(answer.offer.listing_id, []).append(answer)
        return list(grouped.values())

    @property
    def size_class(self) -> int:
        return size_class(self.input.size if self.input_size is None else self.input_size)


def size_class(input_size: int) -> int:
    return min(((input_size >> _SMALL_INPUT_BITS).bit_length() + 1) // 2, SIZE_CLASSES - 1)

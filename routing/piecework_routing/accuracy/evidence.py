"""Evidence about accuracy. A record is built by observing these, in any process."""

from typing import Literal, Self

from msgspec import Struct

from piecework_routing.accuracy.digests import Digest
from piecework_routing.offers import Offer

#: An answer is `doubtful` if it lost on a field that has not yet been shown to have right answers.
#: That moves traffic, but it is not counted as wrong and cannot lead to a quarantine.
Verdict = Literal["right", "doubtful", "wrong"]
Source = Literal["answer_key", "checker", "judge", "dispute"]
Action = Literal["quarantine", "clear", "requalify"]


class Mark(Struct, frozen=True, array_like=True):
    """The verdict on one listing's answer."""

    verdict: Verdict
    #: The chance that one of its answers to other inputs would have passed here.
    chance: float
    #: Whether two other accounts stood against it, rather than one.
    by_majority: bool = False
    is_free_text: bool = False


class Entry(Struct, frozen=True, kw_only=True):
    """One listing's part in a comparison."""

    listing_id: str
    seller_id: str
    version_id: str
    #: None if the comparison says nothing about it.
    mark: Mark | None
    values: dict[str, Digest]
    #: If it was asked twice: whether it gave the same value again, by field.
    repeated: dict[str, bool] = {}
    #: By text field: whether its value was on topic, where that could be told.
    on_topic: dict[str, bool] = {}
    #: The fields whose value was a copy of the input.
    echoed: list[str] = []
    #: How many of its answers were neither paid for nor found wrong.
    unpaid: int = 0


class PairResult(Struct, frozen=True, array_like=True):
    """Whether two listings agreed on a field, and how often they would by chance."""

    field: str
    pair: str
    agreed: bool
    chance: float


class Comparison(Struct, frozen=True, kw_only=True, tag="comparison"):
    """The outcome of a cross-check. The step's own listing is the first entry."""

    capability_id: str
    customer_id: str
    at: float
    input_hash: int
    input_size: int
    size_class: int
    entries: list[Entry]
    pairs: list[PairResult]
    #: The index of the case's answer to deliver and pay for.
    delivered: int
    #: Whether another account's answer bore the delivered one out.
    agreed: bool
    #: Whether the answers differed where they should not, and nothing showed which was right.
    is_unresolved: bool

    @property
    def wrong(self) -> list[str]:
        """The ids of the listings whose answers lost. If all did, none is withheld."""
        lost = [e.listing_id for e in self.entries if e.mark and e.mark.verdict != "right"]
        return lost if len(lost) < len(self.entries) else []


class AboutListing(Struct, frozen=True, kw_only=True):
    capability_id: str
    listing_id: str
    seller_id: str
    version_id: str
    at: float


class Finding(AboutListing, frozen=True, kw_only=True, tag="finding"):
    """What an answer key, a checker, the judge or an upheld dispute says of one result."""

    source: Source
    right: bool
    #: Who chose the input. It is empty for the operator's answer keys.
    customer_id: str = ""

    @classmethod
    def of(
        cls, offer: Offer, *, source: Source, right: bool, at: float, customer_id: str = ""
    ) -> Self:
        return cls(**_ids(offer), at=at, source=source, right=right, customer_id=customer_id)


class Ruling(AboutListing, frozen=True, kw_only=True, tag="ruling"):
    """A decision: `clear` voids the evidence, and `requalify` begins a longer probation."""

    action: Action

    @classmethod
    def of(cls, offer: Offer, *, action: Action, at: float) -> Self:
        return cls(**_ids(offer), at=at, action=action)


class UnpaidAnswer(AboutListing, frozen=True, kw_only=True, tag="unpaid"):
    """An answer to a customer's own case. It counts only towards the bound on unpaid answers."""

    @classmethod
    def of(cls, offer: Offer, *, at: float) -> Self:
        return cls(**_ids(offer), at=at)


class Retraction(AboutListing, frozen=True, kw_only=True, tag="retraction"):
    """The operator has deleted answer keys, so the listing's misses of them no longer count."""

    misses: int


AccuracyEvidence = Comparison | Finding | Ruling | UnpaidAnswer | Retraction


def _ids(offer: Offer) -> dict[str, str]:
    return {
        "capability_id": offer.capability.id,
        "listing_id": offer.listing_id,
        "seller_id": offer.seller_id,
        "version_id": offer.version_id,
    }

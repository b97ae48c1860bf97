"""What earlier comparisons showed of a field: each listing's answers, and how pairs agree."""

from math import log

from msgspec import Struct, field

from piecework_routing.accuracy.digests import Digest

_KEPT_VALUES, _KEPT_TEXTS = 16, 8
#: The test asks whether a pair agrees on this share of the inputs on which chance would not.
_KAPPA = 0.7
_LEAST_EVIDENCE, _ENOUGH_EVIDENCE, _MOST_EVIDENCE = -3.0, 4.0, 10.0
_USUALLY = 0.72
#: A coin comes down the same way on so many repeats once in 250 times.
ENOUGH_REPEATS = 7.5


class Rate(Struct, array_like=True, gc=False):
    """How often something happened, over about the last hundred times that it could."""

    count: float = 0.0
    hits: float = 0.0

    def add(self, hit: bool) -> None:
        self.count = round(self.count * 0.99 + 1, 3)
        self.hits = round(self.hits * 0.99 + hit, 3)

    @property
    def is_usual(self) -> bool:
        """Whether it usually happens. With no evidence it is assumed to."""
        return self.hits + 2 >= _USUALLY * (self.count + 2)


class PastValue(Struct, frozen=True, array_like=True, gc=False):
    input_hash: int
    input_size: int
    value: Digest


class FieldHistory(Struct, array_like=True):
    """One listing's latest values for a field, each for a different input."""

    values: list[PastValue] = []
    #: How often it gave the same value when it was asked again.
    repeats: Rate = field(default_factory=Rate)
    #: How often its text was letter for letter a rival's.
    identical: Rate = field(default_factory=Rate)
    #: How often its text was on topic.
    on_topic: Rate = field(default_factory=Rate)
    #: How many of its texts in a row were copies of the input.
    echoes: int = 0

    def add(self, past: PastValue) -> None:
        kept = _KEPT_TEXTS if past.value.is_free_text else _KEPT_VALUES
        self.values = [*self.besides(past.input_hash), past][-kept:]

    def besides(self, input_hash: int) -> list[PastValue]:
        return [past for past in self.values if past.input_hash != input_hash]


class PairHistory(Struct, array_like=True):
    """Two listings' agreement on the same input, set against their agreement across inputs."""

    agreement: Rate = field(default_factory=Rate)
    #: The log-likelihood ratio that they agree more often than chance.
    evidence: float = 0.0
    compared_at: float = 0.0

    def add(self, *, agreed: bool, chance: float, at: float) -> None:
        ratio = 1 + _KAPPA * (1 - chance) / chance if agreed else 1 - _KAPPA
        evidence = min(max(self.evidence + log(ratio), _LEAST_EVIDENCE), _MOST_EVIDENCE)
        self.evidence, self.compared_at = round(evidence, 3), at
        self.agreement.add(agreed)

    @property
    def beats_chance(self) -> bool:
        return self.evidence >= _ENOUGH_EVIDENCE


def pair_key(one_listing_id: str, other_listing_id: str) -> str:
    return " ".join(sorted((one_listing_id, other_listing_id)))

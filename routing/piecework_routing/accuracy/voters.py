"""The listings' values for one field of a case, each beside that listing's earlier values."""

from collections.abc import Sequence
from functools import cached_property
from statistics import StatisticsError, correlation

from msgspec import Struct

from piecework_routing.accuracy.cases import Answer
from piecework_routing.accuracy.comparing import same_value
from piecework_routing.accuracy.digests import Digest, InputDigest
from piecework_routing.accuracy.evidence import Mark, PairResult
from piecework_routing.accuracy.history import FieldHistory, PairHistory, pair_key
from piecework_routing.accuracy.records import Record

#: How many earlier values must equal this one for a listing to look constant: at least, and at
#: most. A label must equal all that are kept, since one label is often nearly always right.
_LEAST_FOR_CONSTANT, _MOST_FOR_CONSTANT = 2, 4
#: How many different values a rival must give before a constant one is doubtful.
SOME_VARIETY = 3
_LEAST_FOR_CORRELATION = 5
_WEAK_CORRELATION, _STRONG_CORRELATION = 0.5, 0.85


class Voter:
    """One listing, with the value that it gave."""

    def __init__(self, answers: list[Answer], name: str, input: InputDigest, record: Record):
        self.listing_id = answers[0].offer.listing_id
        self.value = answers[0].values[name]
        #: Its value when it was asked again.
        self.again = answers[1].values.get(name) if len(answers) > 1 else None
        listing = record.listings.get(self.listing_id)
        self.history = (listing and listing.fields.get(name)) or FieldHistory()
        self.passes_keys = listing is not None and listing.passes_keys
        self.fails_keys = listing is not None and listing.fails_keys
        self.is_established = listing is not None and listing.is_established
        self.was_never_right = listing is None or listing.checked == listing.wrong
        self._input = input
        self._past = self.history.besides(input.hash)
        #: Its values for other inputs, oldest first.
        self.past = [past.value for past in self._past]

    def chance_of(self, value: Digest) -> float:
        """How often its answers to other inputs are the same as this value."""
        hits = sum(same_value(past, value) for past in self.past)
        return hits / len(self.past) if self.past else 0.0

    def outranks(self, peers: Sequence["Voter"]) -> bool:
        """Answer keys outrank agreement, since the rivals who agree may be colluding."""
        return self.passes_keys and not any(peer.passes_keys for peer in peers)

    @cached_property
    def is_constant(self) -> bool:
        past = self.past if self.value.kind == "label" else self.past[-_MOST_FOR_CONSTANT:]
        is_same = (past.hash == self.value.hash for past in past)
        return len(past) >= _LEAST_FOR_CONSTANT and all(is_same)

    @property
    def variety(self) -> int:
        """How many different values it has given to its latest inputs."""
        return len({value.hash for value in (*self.past[-8:], self.value)})

    @property
    def is_echo(self) -> bool:
        return self.value.hash in self._input.field_hashes

    @cached_property
    def _size_correlation(self) -> float | None:
        """How closely its value, or its length, follows the size of the input."""
        if len(self._past) < _LEAST_FOR_CORRELATION:
            return None
        inputs = [*(past.input_size for past in self._past), self._input.size]
        values = [value.size for value in (*self.past, self.value)]
        try:
            return correlation(_ranks(inputs), _ranks(values))
        except StatisticsError:
            return 0.0

    @property
    def follows_input_size(self) -> bool:
        return (self._size_correlation or 0.0) >= _STRONG_CORRELATION

    @property
    def ignores_input_size(self) -> bool:
        return (
            self._size_correlation is not None and abs(self._size_correlation) < _WEAK_CORRELATION
        )


def _ranks(values: list[float] | list[int]) -> list[int]:
    ordered = sorted(values)
    return [ordered.index(value) for value in values]


class Panel(Struct):
    """The listings that gave a value for one field."""

    field: str
    voters: list[Voter]
    input: InputDigest
    record: Record
    #: Whether rivals are known to beat chance on this field, and on some other.
    has_right_answers: bool
    has_better_field: bool

    def others(self, voter: Voter) -> list[Voter]:
        return [other for other in self.voters if other is not voter]

    def pair(self, one: Voter, other: Voter) -> PairHistory:
        key = pair_key(one.listing_id, other.listing_id)
        return self.record.pairs.get(self.field, {}).get(key) or PairHistory()

    def result(self, one: Voter, other: Voter, *, agreed: bool, chance: float) -> PairResult:
        return PairResult(self.field, pair_key(one.listing_id, other.listing_id), agreed, chance)

    def may_have_right_answers(self) -> bool:
        """Whether a third answer could help. It cannot once all pairs are known to differ."""
        pairs = self.record.pairs.get(self.field, {}).values()
        is_open = any(pair.agreement.count < 4 or pair.agreement.is_usual for pair in pairs)
        return self.has_right_answers or len(pairs) < 3 or is_open


class FieldScore(Struct):
    """What one field says about a case."""

    marks: dict[str, Mark] = {}
    pairs: list[PairResult] = []
    #: By listing id and field.
    on_topic: dict[tuple[str, str], bool] = {}
    wants_third: bool = False
    #: The listings whose answer should be asked for again, if there is no third.
    wants_repeat: list[str] = []
    is_unresolved: bool = False
    #: The listings whose value another confirmed.
    confirmed: set[str] = set()
    #: Those that are not blamed, though another's answer is the safer one to deliver.
    weaker: set[str] = set()

"""Opinions: what one customer thinks of a listing's capability. They steer that customer alone.

Complaints are counted with a leaky bucket, whose whole state is the time at which it is empty.
"""

from collections.abc import Mapping

from msgspec import Struct

#: The complaints that a rating adds, by its stars. A good rating takes some back.
COMPLAINTS_BY_STARS = {1: 1.0, 2: 0.5, 3: 0.0, 4: -0.5, 5: -1.0}
COMPLAINTS_PER_DISPUTE = 3.0
_TOLERATED_COMPLAINTS, _MOST_COMPLAINTS = 2.0, 5.0
#: One complaint is forgotten in this time.
_COMPLAINT_SECONDS = 30 * 86_400.0

#: A demotion is the share of the customer's cases that a listing got wrong, in this many steps.
_STEPS = 20
#: One that has yet to answer them goes behind rivals that get most of them right.
UNTESTED = _STEPS // 2
#: One that the customer complains of goes behind even those that get every case wrong.
COMPLAINED_OF = _STEPS + 1


class Opinion(Struct, frozen=True, gc=False):
    #: When the last of the customer's complaints will have been forgotten.
    forgiven_at: float = 0.0
    #: How many of the customer's own cases it has answered, and how many of those wrongly.
    answered: int = 0
    wrong: int = 0

    def has_complaints(self, now: float) -> bool:
        return self.forgiven_at - now > _TOLERATED_COMPLAINTS * _COMPLAINT_SECONDS


def forgiven_after(forgiven_at: float, complaints: float, now: float) -> float:
    """The new `forgiven_at`, once `complaints` are added, or taken back if they are negative."""
    seconds = max(0.0, forgiven_at - now) + complaints * _COMPLAINT_SECONDS
    return now + min(max(0.0, seconds), _MOST_COMPLAINTS * _COMPLAINT_SECONDS)


def demotion(opinions: Mapping[str, Opinion], listing_id: str, now: float) -> int:
    """How far back a listing goes, from 0, given one customer's opinions of all its rivals."""
    opinion = opinions.get(listing_id)
    if opinion and opinion.has_complaints(now):
        return COMPLAINED_OF
    if opinion and opinion.answered:
        return _STEPS * opinion.wrong // opinion.answered
    return UNTESTED if any(each.answered for each in opinions.values()) else 0


def thinks_less_of(
    opinions: Mapping[str, Opinion], listing_id: str, than_id: str, now: float
) -> bool:
    """Whether the customer's own evidence puts the listing behind the other. Untested is not."""
    opinion = opinions.get(listing_id)
    if not (opinion and (opinion.answered or opinion.has_complaints(now))):
        return False
    return demotion(opinions, listing_id, now) > demotion(opinions, than_id, now)

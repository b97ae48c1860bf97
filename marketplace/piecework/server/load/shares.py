"""How everything scarce is shared: a party may take more while it holds less than is free.

So one party alone gets half, two get a third each, and there is room left for a newcomer.
"""

from collections.abc import Hashable

from piecework_schemas.errors import RateLimited, TryLater


class Shares:
    def __init__(self, total: int, what: str) -> None:
        self._what = what
        self._free = total
        self._held: dict[Hashable, int] = {}

    def fits(self, party: Hashable, amount: int = 1) -> bool:
        return amount <= self._free and self._held.get(party, 0) < self._free

    def take(self, party: Hashable, amount: int = 1) -> None:
        self._free -= amount
        self._held[party] = self._held.get(party, 0) + amount

    def give_back(self, party: Hashable, amount: int = 1) -> None:
        self._free += amount
        if left := self._held[party] - amount:
            self._held[party] = left
        else:
            del self._held[party]

    def refusal(self, party: Hashable, *, apart_from: int = 0) -> TryLater:
        """Only a party that holds some, `apart_from` what is being refused, can be to blame."""
        if self._held.get(party, 0) > apart_from:
            return RateLimited(f"You have too many {self._what}. Slow down, and try again.")
        return TryLater(f"The marketplace has too many {self._what}. Try again shortly.")

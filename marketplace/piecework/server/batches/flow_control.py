"""How many of a batch's rows run at once, and what each of them may cost."""

from msgspec import Struct

_FIRST_ROWS = 8
#: How many times the highest bill so far is ample for a row.
_MARGIN = 4


class Window:
    """Congestion control (AIMD), so that a batch finds the pace that its agents can keep."""

    def __init__(self, most: int) -> None:
        self.most = most
        self._size = float(_FIRST_ROWS)
        self._is_slow_start = True

    @property
    def size(self) -> int:
        return min(self.most, int(self._size))

    def grow(self) -> None:
        self._size = min(self.most, self._size + (1 if self._is_slow_start else 1 / self._size))

    def ease(self) -> None:
        """For a row that had to queue for its agent."""
        self._size = max(1, self._size - 0.5)

    def halve(self) -> None:
        self._size, self._is_slow_start = max(1, self.size / 2), False

    def restart(self) -> None:
        """For a refusal that says nothing of the agents' pace."""
        self._size = 1


class Bills(Struct):
    """What a batch's rows have needed so far."""

    count: int = 0
    highest: int = 0

    def add(self, amount: int) -> None:
        self.count, self.highest = self.count + 1, max(self.highest, amount)

    @property
    def ample(self) -> int:
        """Zero until there are enough to tell."""
        return _MARGIN * self.highest if self.count >= _FIRST_ROWS else 0


class RowPrices(Struct):
    """What one row of a batch may cost."""

    #: The least, with the cheapest agents.
    floor: int
    #: The most with those same agents. Under a lower cap they get less time or fewer units.
    cheapest_ceiling: int
    ceiling: int
    #: Whether it has several steps. If its cap stops such a row, it has been paid for in part.
    has_steps: bool = False

    def caps(
        self, left: int, running: list[int], waiting: int, count: int, bills: Bills
    ) -> list[int]:
        """Divides what is left of the batch's cap among up to `count` of the `waiting` rows.

        `running` has the caps of the rows that run. A row gets only what leaves the floor for each
        row after it, so a cap that covers the cheapest run finishes. If that is less than a whole
        ceiling, rows get what has been ample so far, or else one at a time has all that is spare.
        """
        left -= sum(running)
        floor = self.floor if left >= waiting * self.floor else 0
        if (spare := left - waiting * floor) < 0:
            return []
        for cap in (self.ceiling, self.cheapest_ceiling):
            if spare >= (extra := cap - floor):
                return [cap] * (min(count, spare // extra) if extra else count)
        if self.has_steps:
            return self._whole_rows(left, running, count, bills)
        if floor < bills.ample <= floor + spare:
            return [bills.ample] * min(count, spare // (bills.ample - floor))
        if floor and not spare and max(running, default=floor) == floor:
            return [floor] * count
        return [] if running else [floor + spare]

    def _whole_rows(self, left: int, running: list[int], count: int, bills: Bills) -> list[int]:
        """Keeps nothing back for later rows, which can wait for a higher cap and lose nothing."""
        if left >= self.cheapest_ceiling:
            return [self.cheapest_ceiling] * min(count, left // self.cheapest_ceiling)
        return [] if running or left < bills.highest else [left]

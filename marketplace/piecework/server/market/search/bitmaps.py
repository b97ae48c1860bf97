"""Sets of slots. As an int with one bit a slot, 100,000 are intersected in microseconds."""

import re
from array import array
from collections.abc import Collection, Iterable

#: A key with more slots is kept as a bitmap, which is larger than a short list but quick to read.
_MOST_LISTED = 256
#: A bitmap grows by this much more than it needs.
SPARE_BYTES = 128


class Postings:
    """The slots that are filed under each key."""

    def __init__(self) -> None:
        self._by_key: dict[str, array[int] | bytearray] = {}

    def __getitem__(self, key: str) -> int:
        slots = self._by_key.get(key, ())
        return int.from_bytes(slots, "little") if isinstance(slots, bytearray) else bitmap(slots)

    def __contains__(self, key: object) -> bool:
        return key in self._by_key

    def add(self, slot: int, keys: Iterable[str]) -> None:
        """The keys are distinct, and the slot is under none of them yet."""
        place, bit = slot >> 3, 1 << (slot & 7)
        for key in keys:
            slots = self._by_key.get(key)
            if slots is None:
                self._by_key[key] = array("I", [slot])
            elif isinstance(slots, bytearray):
                if place >= len(slots):
                    slots += bytes(place - len(slots) + SPARE_BYTES)
                slots[place] |= bit
            elif len(slots) < _MOST_LISTED:
                slots.append(slot)
            else:
                self._by_key[key] = _packed([*slots, slot])

    def remove(self, slot: int, keys: Iterable[str]) -> None:
        """The keys are those that the slot was added with."""
        for key in keys:
            slots = self._by_key[key]
            if isinstance(slots, bytearray):
                slots[slot >> 3] ^= 1 << (slot & 7)
            elif len(slots) > 1:
                slots.remove(slot)
            else:
                del self._by_key[key]


def bitmap(slots: Collection[int]) -> int:
    return int.from_bytes(_packed(slots), "little")


def slots_in(members: int) -> list[int]:
    digits = f"{members:b}"
    return [len(digits) - one.end() for one in re.finditer("1", digits)]


def _packed(slots: Collection[int]) -> bytearray:
    bits = bytearray(max(slots, default=0) // 8 + 1)
    for slot in slots:
        bits[slot >> 3] |= 1 << (slot & 7)
    return bits

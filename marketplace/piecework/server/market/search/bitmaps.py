"""Sets of slots. As an int with one bit a slot, 100,000 are intersected in microseconds."""

from array import array
from collections.abc import Iterable, Iterator

#: A key with more slots is kept as a bitmap, which is larger than a short list but quick to read.
_MOST_LISTED = 512


class Postings:
    """The slots that are filed under each key."""

    def __init__(self) -> None:
        self._by_key: dict[str, array[int] | bytearray] = {}

    def __getitem__(self, key: str) -> int:
        slots = self._by_key.get(key, ())
        return int.from_bytes(slots, "little") if isinstance(slots, bytearray) else bitmap(slots)

    def __contains__(self, key: str) -> bool:
        return key in self._by_key

    def add(self, slot: int, keys: Iterable[str]) -> None:
        """The keys are distinct, and the slot is under none of them yet."""
        for key in keys:
            slots = self._by_key.get(key)
            if slots is None:
                self._by_key[key] = array("I", [slot])
            elif isinstance(slots, bytearray):
                flip(slots, slot)
            elif len(slots) < _MOST_LISTED:
                slots.append(slot)
            else:
                self._by_key[key] = _packed([*slots, slot])

    def remove(self, slot: int, keys: Iterable[str]) -> None:
        """The keys are those that the slot was added with."""
        for key in keys:
            slots = self._by_key[key]
            if isinstance(slots, bytearray):
                flip(slots, slot)
            elif len(slots) > 1:
                slots.remove(slot)
            else:
                del self._by_key[key]


def bitmap(slots: Iterable[int]) -> int:
    """The slots are distinct."""
    return int.from_bytes(_packed(slots), "little")


def slots_in(members: int) -> Iterator[int]:
    while members:
        yield (slot := members.bit_length() - 1)
        members ^= 1 << slot


def flip(bits: bytearray, slot: int) -> None:
    place = slot >> 3
    if place >= len(bits):
        bits += bytes(place + 1 - len(bits))
    bits[place] ^= 1 << (slot & 7)


def _packed(slots: Iterable[int]) -> bytearray:
    bits = bytearray()
    for slot in slots:
        flip(bits, slot)
    return bits

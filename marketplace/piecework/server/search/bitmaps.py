"""Sets of slots. As an int with one bit a slot, 100,000 are intersected in microseconds.

MERGED:
A number for each slot, as one bitmap for each binary digit: a bit-sliced index.

Adding, comparing and choosing the highest then take a few operations a digit, however many
slots take part. That is why a common word costs no more than a rare one.
"""

import re
from array import array
from collections.abc import Collection, Iterable

#: A key with more slots is kept as a bitmap, which is larger than a short list but quick to read.
_MOST_LISTED = 256
#: A bitmap grows by this much more than it needs.
SPARE_BYTES = 128
#: The least significant digit comes first, so `minor + major` orders by `major`, then `minor`.
BitSlices = list[int]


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


class Column:
    """Numbers that are stored. A slot's is 0 until it is set."""

    def __init__(self, digits: int) -> None:
        self._planes = [bytearray() for _ in range(digits)]
        self._values = array("Q")

    def __setitem__(self, slot: int, value: int) -> None:
        while slot >= len(self._values):
            self._grow()
        place, bit, changed = slot >> 3, 1 << (slot & 7), self._values[slot] ^ value
        while changed:
            digit = changed.bit_length() - 1
            self._planes[digit][place] ^= bit
            changed ^= 1 << digit
        self._values[slot] = value

    def planes(self) -> BitSlices:
        return [int.from_bytes(plane, "little") for plane in self._planes]

    def _grow(self) -> None:
        self._values.extend([0] * 8 * SPARE_BYTES)
        for plane in self._planes:
            plane += bytes(SPARE_BYTES)


def add(planes: BitSlices, members: int, amount: int) -> None:
    """Raise the number of each member by `amount`."""
    digit = carry = 0
    while carry or amount >> digit:
        if digit == len(planes):
            planes.append(0)
        plane, addend = planes[digit], members if amount >> digit & 1 else 0
        planes[digit] = plane ^ addend ^ carry
        carry = plane & addend | carry & (plane ^ addend)
        digit += 1


def below(planes: BitSlices, members: int, bound: int) -> int:
    """The members whose number is less than `bound`."""
    if bound >> len(planes):
        return members
    less, level = 0, members
    for digit in reversed(range(len(planes))):
        ones = level & planes[digit]
        if bound >> digit & 1:
            less, level = less | level ^ ones, ones
        else:
            level ^= ones
    return less


def at_least(planes: BitSlices, members: int, bound: int) -> int:
    return members ^ below(planes, members, bound)


def greatest(planes: BitSlices, members: int) -> int:
    """The highest number among the members."""
    number = 0
    for plane in reversed(planes):
        ones = members & plane
        number, members = number << 1 | bool(ones), ones or members
    return number


def highest(planes: BitSlices, members: int, count: int) -> int:
    """The `count` members with the highest numbers, and any that tie with the last of them."""
    chosen = 0
    for plane in reversed(planes):
        ones = members & plane
        if (size := ones.bit_count()) >= count:
            members = ones
        elif size:
            chosen, members, count = chosen | ones, members ^ ones, count - size
    return chosen | members


def numbers(planes: BitSlices, members: int) -> dict[int, int]:
    """Each member's number, by slot. It is meant for a few members."""
    slots, size = slots_in(members), members.bit_length() // 8 + 1
    places = [(slot >> 3, slot & 7) for slot in slots]
    found = [0] * len(slots)
    for digit, plane in enumerate(planes):
        if ones := plane & members:
            bits, so_far = ones.to_bytes(size, "little"), zip(found, places, strict=True)
            found = [number | (bits[byte] >> bit & 1) << digit for number, (byte, bit) in so_far]
    return dict(zip(slots, found, strict=True))

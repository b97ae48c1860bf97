"""Bitmap and bit-sliced indexes, on Python integers.

Each search entry has a slot, and a set of entries is an int with one bit a slot, so sets of 100,000
are intersected in microseconds. A bit-sliced index stores a number for each slot as one bitmap for
each binary digit. Adding, comparing and choosing the highest then take a few operations a digit,
however many slots take part. That is why a common word costs no more than a rare one.
"""

import re
from array import array
from collections.abc import Collection, Iterable
from struct import pack

#: A key with more slots is kept as a bitmap, which is larger than a short list but quick to read.
_MOST_LISTED = 256
#: A bitmap grows by this much more than it needs.
_SPARE_BYTES = 128
_BLOCK_SLOTS = 512
#: For each bit of a byte, a table that translates the byte to "0" or "1".
_BIT_AS_TEXT = [bytes(b"01"[byte >> bit & 1] for byte in range(256)) for bit in range(8)]
#: The least significant digit comes first, so `minor + major` orders by `major`, then `minor`.
BitSlices = list[int]


class Postings:
    """An inverted index: the set of slots that have each key."""

    def __init__(self) -> None:
        self._by_key: dict[str, array[int] | bytearray] = {}

    def __getitem__(self, key: str) -> int:
        slots = self._by_key.get(key, ())
        return int.from_bytes(slots, "little") if isinstance(slots, bytearray) else bitmap(slots)

    def __contains__(self, key: object) -> bool:
        return key in self._by_key

    def add(self, slot: int, keys: Iterable[str]) -> None:
        """Adds the slot under each key. The keys must be distinct, and new for this slot."""
        place, bit = slot >> 3, 1 << (slot & 7)
        for key in keys:
            slots = self._by_key.get(key)
            if slots is None:
                self._by_key[key] = array("I", [slot])
            elif isinstance(slots, bytearray):
                if place >= len(slots):
                    slots += bytes(place - len(slots) + _SPARE_BYTES)
                slots[place] |= bit
            elif len(slots) < _MOST_LISTED:
                slots.append(slot)
            else:
                self._by_key[key] = _packed([*slots, slot])

    def remove(self, slot: int, keys: Iterable[str]) -> None:
        """Removes the slot. `keys` must be those that it was added with."""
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
    """A mutable bit-sliced index. A slot's number is 0 until it is set.

    Numbers are set in an array, and the blocks that have changed are sliced when they are read.
    """

    def __init__(self, digits: int) -> None:
        self._slices = [bytearray() for _ in range(digits)]
        self._values = array("Q")
        self._changed_blocks: set[int] = set()

    def __setitem__(self, slot: int, value: int) -> None:
        while slot >= len(self._values):
            self._grow()
        self._values[slot] = value
        self._changed_blocks.add(slot // _BLOCK_SLOTS)

    def slices(self) -> BitSlices:
        while self._changed_blocks:
            self._slice(self._changed_blocks.pop() * _BLOCK_SLOTS)
        return [int.from_bytes(bit_slice, "little") for bit_slice in self._slices]

    def _slice(self, start: int) -> None:
        block = pack(f">{_BLOCK_SLOTS}Q", *self._values[start : start + _BLOCK_SLOTS][::-1])
        place, size = start // 8, _BLOCK_SLOTS // 8
        for digit, bit_slice in enumerate(self._slices):
            bits = block[7 - digit // 8 :: 8].translate(_BIT_AS_TEXT[digit % 8])
            bit_slice[place : place + size] = int(bits, 2).to_bytes(size, "little")

    def _grow(self) -> None:
        self._values.extend([0] * _BLOCK_SLOTS)
        for bit_slice in self._slices:
            bit_slice += bytes(_BLOCK_SLOTS // 8)


def add(slices: BitSlices, members: int, amount: int) -> None:
    """Raise the number of each member by `amount`."""
    digit = carry = 0
    while carry or amount >> digit:
        if digit == len(slices):
            slices.append(0)
        bit_slice, addend = slices[digit], members if amount >> digit & 1 else 0
        slices[digit] = bit_slice ^ addend ^ carry
        carry = bit_slice & addend | carry & (bit_slice ^ addend)
        digit += 1


def below(slices: BitSlices, members: int, bound: int) -> int:
    """The members whose number is less than `bound`."""
    if bound >> len(slices):
        return members
    less, level = 0, members
    for digit in reversed(range(len(slices))):
        ones = level & slices[digit]
        if bound >> digit & 1:
            less, level = less | level ^ ones, ones
        else:
            level ^= ones
    return less


def at_least(slices: BitSlices, members: int, bound: int) -> int:
    return members ^ below(slices, members, bound)


def greatest(slices: BitSlices, members: int) -> int:
    """The highest number among the members."""
    number = 0
    for bit_slice in reversed(slices):
        ones = members & bit_slice
        number, members = number << 1 | bool(ones), ones or members
    return number


def highest(slices: BitSlices, members: int, count: int) -> int:
    """The `count` members with the highest numbers, and any that tie with the last of them."""
    chosen = 0
    for bit_slice in reversed(slices):
        ones = members & bit_slice
        if (size := ones.bit_count()) >= count:
            members = ones
        elif size:
            chosen, members, count = chosen | ones, members ^ ones, count - size
    return chosen | members


def numbers(slices: BitSlices, members: int) -> dict[int, int]:
    """Each member's number, by slot. It is meant for a few members."""
    slots, size = slots_in(members), members.bit_length() // 8 + 1
    sort_keys = [(slot >> 3, slot & 7) for slot in slots]
    found = [0] * len(slots)
    for digit, bit_slice in enumerate(slices):
        if ones := bit_slice & members:
            bits, so_far = ones.to_bytes(size, "little"), zip(found, sort_keys, strict=True)
            found = [number | (bits[byte] >> bit & 1) << digit for number, (byte, bit) in so_far]
    return dict(zip(slots, found, strict=True))

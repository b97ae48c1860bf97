"""Comparing two answers to one input, each field by its type."""

from collections.abc import Set

from piecework_routing.accuracy.digests import Digest, OutputDigest

#: The least overlap at which two sets, lists or texts are the same answer.
_SAME_OVERLAP = {"set": 0.9, "list": 0.7, "text": 0.5}


def same_answer(one: OutputDigest, other: OutputDigest) -> bool:
    """Whether every field that both have is the same. With no such field, they are not."""
    fields = one.keys() & other.keys()
    return bool(fields) and all(same_value(one[name], other[name]) for name in fields)


def same_value(one: Digest, other: Digest) -> bool:
    if one.hash == other.hash:
        return True
    if "number" in (one.kind, other.kind):
        return abs(one.size - other.size) <= max(one.tolerance, other.tolerance)
    least = _SAME_OVERLAP.get(one.kind) or _SAME_OVERLAP.get(other.kind)
    return least is not None and overlap(one, other) >= least


def overlap(one: Digest, other: Digest) -> float:
    """The Dice coefficient of their words or members: 0 if none is shared, and 1 if all are."""
    total = len(one.words) + len(other.words)
    return 2 * len(one.words & other.words) / total if total else 0.0


def share_within(part: Set[int], whole: Set[int]) -> float:
    return len(part & whole) / len(part) if part else 0.0

"""Scoring free text and lists of it, where right answers may differ in every word.

An answer is on topic if it shares more with this input, and with rivals' answers to it, than the
same listing's answers to other inputs do. Wording is never held against it.
"""

from collections import Counter
from collections.abc import Set
from itertools import combinations
from statistics import fmean
from typing import Literal

from piecework_routing.accuracy.comparing import overlap, share_within
from piecework_routing.accuracy.digests import Digest, InputDigest
from piecework_routing.accuracy.evidence import Mark
from piecework_routing.accuracy.voters import SOME_VARIETY, FieldScore, Panel, Voter

_Topic = Literal["on", "off", "unclear"]

_LEAST_HISTORY = 2
#: A listing that has returned this many inputs in a row unchanged does nothing for its fee.
_LEAST_ECHOES = 4
#: An answer is off topic if it is within this much of the mean of the answers to other inputs.
_MARGIN = 0.05
#: One that takes this share of its own words from the input is never off topic.
_GROUNDED = 0.8
_NEARLY_ALL = 0.9
#: A copy of an input of this length is no summary of it.
_LONG_INPUT = 300
#: An answer that is less than this share of the others' length may have been cut short.
_CUT_SHORT = 0.6
#: No summary of an input of this length has this share of its words.
_PAGE, _MOST_WORDS = 3_000, 0.45


def score_texts(panel: Panel) -> FieldScore:
    topics = {voter: _topic(panel, voter) for voter in panel.voters}
    known = [voter for voter in panel.voters if len(voter.past) >= _LEAST_HISTORY]
    score = FieldScore(weaker=_ungrounded(panel))
    score.on_topic = {(each.listing_id, panel.field): topics[each] == "on" for each in known}
    for one, other in combinations(known, 2):
        agreed, chance = topics[one] == topics[other] == "on", _chance(one) * _chance(other)
        score.pairs.append(panel.result(one, other, agreed=agreed, chance=chance))
    for voter in panel.voters:
        if mark := _mark(panel, voter, topics):
            score.marks[voter.listing_id] = mark
    right = [name for name, mark in score.marks.items() if mark.verdict == "right"]
    score.confirmed = set(right if len(right) > 1 else ())
    score.wants_third = _wants_third(panel, topics, score)
    return score


def _mark(panel: Panel, voter: Voter, topics: dict[Voter, _Topic]) -> Mark | None:
    others = [other for other in panel.others(voter) if not other.fails_keys]
    if len(others) == 2 and _is_outvoted(panel, voter, *others):
        # Honest extractors differ in how much of a page they keep, so less of it proves nothing.
        is_plain = voter.is_echo or _is_identical(*others)
        is_proven = is_plain and panel.has_right_answers and not voter.outranks(others)
        return Mark("wrong" if is_proven else "doubtful", 0.0, True, is_free_text=True)
    if _only_echoes(voter) and others and all(_does_more(each, topics[each]) for each in others):
        return Mark("doubtful", 0.0, is_free_text=True)
    if _keeps_to_topic(voter, topics[voter]):
        is_backed = panel.has_right_answers or any(topics[other] == "off" for other in others)
        if is_backed or any(_keeps_to_topic(other, topics[other]) for other in others):
            return Mark("right", _chance(voter) / 2, is_free_text=True)
    peers = [other for other in others if _keeps_to_topic(other, topics[other])]
    if topics[voter] == "off" and peers:
        return _off_topic_mark(panel, voter, peers)
    is_outdone = voter.is_constant and "on" in map(topics.get, others)
    if (is_outdone or _is_constant_alone(voter, others)) and not panel.has_better_field:
        return Mark("doubtful", 0.0, is_free_text=True)
    if any(_is_identical(voter, other) for other in others):
        return Mark("right", voter.chance_of(voter.value), is_free_text=True)
    return None


def _keeps_to_topic(voter: Voter, topic: _Topic) -> bool:
    """Any text is on topic now and then, by chance."""
    return topic == "on" and voter.history.on_topic.is_usual


def _is_constant_alone(voter: Voter, others: list[Voter]) -> bool:
    """Its rivals need not seem on topic, since a translation shares no word with its input."""
    all_vary = bool(others) and all(other.variety >= SOME_VARIETY for other in others)
    return voter.is_constant and all_vary


def _only_echoes(voter: Voter) -> bool:
    return voter.is_echo and voter.history.echoes >= _LEAST_ECHOES


def _does_more(voter: Voter, topic: _Topic) -> bool:
    return not voter.is_echo and (_keeps_to_topic(voter, topic) or voter.follows_input_size)


def _off_topic_mark(panel: Panel, voter: Voter, peers: list[Voter]) -> Mark | None:
    """A translation shares no word with its input, but its length follows the input's."""
    is_majority = len(peers) > 1 and not all(peer.is_echo for peer in peers)
    if voter.is_constant:
        is_excused = panel.has_better_field and not is_majority
    elif all(peer.is_echo for peer in peers):
        is_excused = not voter.ignores_input_size
    else:
        is_excused = voter.follows_input_size and not is_majority
    if is_excused:
        return None
    is_proven = (panel.has_right_answers or voter.is_constant) and not voter.outranks(peers)
    chance = 0.0 if voter.is_constant else _chance(voter) / 2
    return Mark("wrong" if is_proven else "doubtful", chance, len(peers) > 1, is_free_text=True)


def _chance(voter: Voter) -> float:
    """How often an answer that ignores its input looks on topic, by either of two measures."""
    return min(1.0, 2 / (len(voter.past) + 1))


def _topic(panel: Panel, voter: Voter) -> _Topic:
    if len(voter.past) < _LEAST_HISTORY:
        return "unclear"
    rivals = [other.value for other in panel.others(voter)]
    words = panel.input.words.union(*(value.words for value in rivals))
    pairs = panel.input.word_pairs.union(*(value.word_pairs for value in rivals))
    answers = [voter.value.trimmed(), *voter.past]
    measures = (
        [share_within(answer.words, words) for answer in answers],
        [share_within(answer.word_pairs, pairs) for answer in answers],
    )
    if any(own > max(past) for own, *past in measures):
        return "on"
    if any(own > fmean(past) + _MARGIN for own, *past in measures):
        return "unclear"
    if voter.is_constant:
        return "off"
    is_grounded = share_within(_own_words(voter), words) >= _GROUNDED
    return "unclear" if is_grounded else "off"


def _own_words(voter: Voter) -> Set[int]:
    """Its words without those of its template, which most of its answers have."""
    counts = Counter(word for past in voter.past for word in past.words)
    return {word for word in voter.value.trimmed().words if 2 * counts[word] <= len(voter.past)}


def _ungrounded(panel: Panel) -> set[str]:
    """Until a listing has a history, the answer with far more of the input's words is safer."""
    shares = {w: share_within(w.value.words, panel.input.words) for w in panel.voters}
    best = max((share for w, share in shares.items() if not w.is_echo), default=0.0)
    return {
        voter.listing_id
        for voter, share in shares.items()
        if len(voter.past) < _LEAST_HISTORY and best >= _GROUNDED and share < best / 2
    }


def _is_identical(one: Voter, other: Voter) -> bool:
    return one.value.hash == other.value.hash


def _is_outvoted(panel: Panel, voter: Voter, one: Voter, other: Voter) -> bool:
    """Whether two rivals show that it copied the input, cut its work short, or slipped."""
    if any(_is_identical(voter, peer) or peer.is_constant for peer in (one, other)):
        return False
    is_unanimous = _is_identical(one, other)
    if voter.is_echo:
        return is_unanimous or all(_reworks_input(panel, peer) for peer in (one, other))
    if all(_is_cut_short(panel, voter, peer) for peer in (one, other)):
        return is_unanimous or voter.value.kind == "text"
    return is_unanimous and _has_slipped(voter, one)


def _reworks_input(panel: Panel, voter: Voter) -> bool:
    value, input = voter.value, panel.input
    is_shorter = value.kind == "text" and input.size >= _LONG_INPUT and 2 * value.size < input.size
    return is_shorter or (input.size >= 40 and share_within(value.words, input.words) < 0.2)


def _is_cut_short(panel: Panel, voter: Voter, rival: Voter) -> bool:
    """A summary may be of any length, so this applies only where the rival keeps a whole text."""
    own, full = voter.value, rival.value
    is_part = share_within(own.words, full.words) >= _GROUNDED or not own.words
    return is_part and own.size < _CUT_SHORT * full.size and _is_whole(full, panel.input)


def _is_whole(value: Digest, input: InputDigest) -> bool:
    """The text of a page is far shorter than its markup, but has most of its words."""
    if value.kind == "list" or value.size >= _NEARLY_ALL * input.size:
        return True
    return input.size >= _PAGE and share_within(input.words, value.words) >= _MOST_WORDS


def _has_slipped(voter: Voter, rival: Voter) -> bool:
    """Whether a listing that mostly gives its rivals' very text has now given a different one."""
    identical = voter.history.identical
    is_mostly_identical = identical.count > 2 and identical.hits > identical.count / 2
    return is_mostly_identical and overlap(voter.value, rival.value) < 0.5


def _wants_third(panel: Panel, topics: dict[Voter, _Topic], score: FieldScore) -> bool:
    one, other = panel.voters[:2]
    if _is_identical(one, other):
        return False
    if score.weaker or one.is_echo or other.is_echo:
        return True
    for voter, rival in ((one, other), (other, one)):
        if _is_cut_short(panel, voter, rival) or _has_slipped(voter, rival):
            return True
    has_on_topic = any(_keeps_to_topic(voter, topic) for voter, topic in topics.items())
    is_new = len(one.past) < 2 * _LEAST_HISTORY
    return "off" in topics.values() and (has_on_topic or is_new or panel.has_right_answers)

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
from piecework_routing.accuracy.witnesses import SOME_VARIETY, FieldScore, Panel, Witness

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
    topics = {witness: _topic(panel, witness) for witness in panel.witnesses}
    known = [witness for witness in panel.witnesses if len(witness.past) >= _LEAST_HISTORY]
    score = FieldScore(weaker=_ungrounded(panel))
    score.on_topic = {(each.listing_id, panel.field): topics[each] == "on" for each in known}
    for one, other in combinations(known, 2):
        agreed, chance = topics[one] == topics[other] == "on", _chance(one) * _chance(other)
        score.pairs.append(panel.result(one, other, agreed=agreed, chance=chance))
    for witness in panel.witnesses:
        if mark := _mark(panel, witness, topics):
            score.marks[witness.listing_id] = mark
    right = [name for name, mark in score.marks.items() if mark.verdict == "right"]
    score.confirmed = set(right if len(right) > 1 else ())
    score.wants_third = _wants_third(panel, topics, score)
    return score


def _mark(panel: Panel, witness: Witness, topics: dict[Witness, _Topic]) -> Mark | None:
    others = [other for other in panel.others(witness) if not other.fails_keys]
    if len(others) == 2 and _is_outvoted(panel, witness, *others):
        # Honest extractors differ in how much of a page they keep, so less of it proves nothing.
        is_plain = witness.is_echo or _is_identical(*others)
        is_proven = is_plain and panel.has_right_answers and not witness.outranks(others)
        return Mark("wrong" if is_proven else "doubtful", 0.0, True, is_free_text=True)
    if _only_echoes(witness) and others and all(_does_more(each, topics[each]) for each in others):
        return Mark("doubtful", 0.0, is_free_text=True)
    if _keeps_to_topic(witness, topics[witness]):
        is_backed = panel.has_right_answers or any(topics[other] == "off" for other in others)
        if is_backed or any(_keeps_to_topic(other, topics[other]) for other in others):
            return Mark("right", _chance(witness) / 2, is_free_text=True)
    jury = [other for other in others if _keeps_to_topic(other, topics[other])]
    if topics[witness] == "off" and jury:
        return _off_topic_mark(panel, witness, jury)
    is_outdone = witness.is_constant and "on" in map(topics.get, others)
    if (is_outdone or _is_constant_alone(witness, others)) and not panel.has_better_field:
        return Mark("doubtful", 0.0, is_free_text=True)
    if any(_is_identical(witness, other) for other in others):
        return Mark("right", witness.chance_of(witness.value), is_free_text=True)
    return None


def _keeps_to_topic(witness: Witness, topic: _Topic) -> bool:
    """Any text is on topic now and then, by chance."""
    return topic == "on" and witness.history.on_topic.is_usual


def _is_constant_alone(witness: Witness, others: list[Witness]) -> bool:
    """Its rivals need not seem on topic, since a translation shares no word with its input."""
    all_vary = bool(others) and all(other.variety >= SOME_VARIETY for other in others)
    return witness.is_constant and all_vary


def _only_echoes(witness: Witness) -> bool:
    return witness.is_echo and witness.history.echoes >= _LEAST_ECHOES


def _does_more(witness: Witness, topic: _Topic) -> bool:
    return not witness.is_echo and (_keeps_to_topic(witness, topic) or witness.follows_input_size)


def _off_topic_mark(panel: Panel, witness: Witness, jury: list[Witness]) -> Mark | None:
    """A translation shares no word with its input, but its length follows the input's."""
    is_majority = len(jury) > 1 and not all(juror.is_echo for juror in jury)
    if witness.is_constant:
        is_excused = panel.has_better_field and not is_majority
    elif all(juror.is_echo for juror in jury):
        is_excused = not witness.ignores_input_size
    else:
        is_excused = witness.follows_input_size and not is_majority
    if is_excused:
        return None
    is_proven = (panel.has_right_answers or witness.is_constant) and not witness.outranks(jury)
    chance = 0.0 if witness.is_constant else _chance(witness) / 2
    return Mark("wrong" if is_proven else "doubtful", chance, len(jury) > 1, is_free_text=True)


def _chance(witness: Witness) -> float:
    """How often an answer that ignores its input looks on topic, by either of two measures."""
    return min(1.0, 2 / (len(witness.past) + 1))


def _topic(panel: Panel, witness: Witness) -> _Topic:
    if len(witness.past) < _LEAST_HISTORY:
        return "unclear"
    rivals = [other.value for other in panel.others(witness)]
    words = panel.input.words.union(*(value.words for value in rivals))
    pairs = panel.input.word_pairs.union(*(value.word_pairs for value in rivals))
    answers = [witness.value.trimmed(), *witness.past]
    measures = (
        [share_within(answer.words, words) for answer in answers],
        [share_within(answer.word_pairs, pairs) for answer in answers],
    )
    if any(own > max(past) for own, *past in measures):
        return "on"
    if any(own > fmean(past) + _MARGIN for own, *past in measures):
        return "unclear"
    if witness.is_constant:
        return "off"
    is_grounded = share_within(_own_words(witness), words) >= _GROUNDED
    return "unclear" if is_grounded else "off"


def _own_words(witness: Witness) -> Set[int]:
    """Its words without those of its template, which most of its answers have."""
    counts = Counter(word for past in witness.past for word in past.words)
    return {word for word in witness.value.trimmed().words if 2 * counts[word] <= len(witness.past)}


def _ungrounded(panel: Panel) -> set[str]:
    """Until a listing has a history, the answer with far more of the input's words is safer."""
    shares = {w: share_within(w.value.words, panel.input.words) for w in panel.witnesses}
    best = max((share for w, share in shares.items() if not w.is_echo), default=0.0)
    return {
        witness.listing_id
        for witness, share in shares.items()
        if len(witness.past) < _LEAST_HISTORY and best >= _GROUNDED and share < best / 2
    }


def _is_identical(one: Witness, other: Witness) -> bool:
    return one.value.hash == other.value.hash


def _is_outvoted(panel: Panel, witness: Witness, one: Witness, other: Witness) -> bool:
    """Whether two rivals show that it copied the input, cut its work short, or slipped."""
    if any(_is_identical(witness, juror) or juror.is_constant for juror in (one, other)):
        return False
    is_unanimous = _is_identical(one, other)
    if witness.is_echo:
        return is_unanimous or all(_reworks_input(panel, juror) for juror in (one, other))
    if all(_is_cut_short(panel, witness, juror) for juror in (one, other)):
        return is_unanimous or witness.value.kind == "text"
    return is_unanimous and _has_slipped(witness, one)


def _reworks_input(panel: Panel, witness: Witness) -> bool:
    value, input = witness.value, panel.input
    is_shorter = value.kind == "text" and input.size >= _LONG_INPUT and 2 * value.size < input.size
    return is_shorter or (input.size >= 40 and share_within(value.words, input.words) < 0.2)


def _is_cut_short(panel: Panel, witness: Witness, rival: Witness) -> bool:
    """A summary may be of any length, so this applies only where the rival keeps a whole text."""
    own, full = witness.value, rival.value
    is_part = share_within(own.words, full.words) >= _GROUNDED or not own.words
    return is_part and own.size < _CUT_SHORT * full.size and _is_whole(full, panel.input)


def _is_whole(value: Digest, input: InputDigest) -> bool:
    """The text of a page is far shorter than its markup, but has most of its words."""
    if value.kind == "list" or value.size >= _NEARLY_ALL * input.size:
        return True
    return input.size >= _PAGE and share_within(input.words, value.words) >= _MOST_WORDS


def _has_slipped(witness: Witness, rival: Witness) -> bool:
    """Whether a listing that mostly gives its rivals' very text has now given a different one."""
    identical = witness.history.identical
    is_mostly_identical = identical.count > 2 and identical.hits > identical.count / 2
    return is_mostly_identical and overlap(witness.value, rival.value) < 0.5


def _wants_third(panel: Panel, topics: dict[Witness, _Topic], score: FieldScore) -> bool:
    one, other = panel.witnesses[:2]
    if _is_identical(one, other):
        return False
    if score.weaker or one.is_echo or other.is_echo:
        return True
    for witness, rival in ((one, other), (other, one)):
        if _is_cut_short(panel, witness, rival) or _has_slipped(witness, rival):
            return True
    has_juror = any(_keeps_to_topic(witness, topic) for witness, topic in topics.items())
    is_new = len(one.past) < 2 * _LEAST_HISTORY
    return "off" in topics.values() and (has_juror or is_new or panel.has_right_answers)

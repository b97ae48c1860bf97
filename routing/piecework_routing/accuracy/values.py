"""Scoring a field that has one right value: a number, a label, a word or a set of them."""

from itertools import combinations

from piecework_routing.accuracy.comparing import same_value
from piecework_routing.accuracy.evidence import Mark, PairResult, Verdict
from piecework_routing.accuracy.history import ENOUGH_REPEATS
from piecework_routing.accuracy.witnesses import SOME_VARIETY, FieldScore, Panel, Witness

#: How many different values a rival must give before a constant one is wrong.
_CLEAR_VARIETY = 5
#: After about this many repeats it is known whether a listing's values change.
_SOME_REPEATS, _SELDOM = 3.5, 0.15


def score_values(panel: Panel) -> FieldScore:
    pairs = list(combinations(panel.witnesses, 2))
    score = FieldScore(pairs=[_pair_result(panel, *pair) for pair in pairs])
    agreeing = [pair for pair in pairs if _agree(*pair)]
    if len(agreeing) == len(pairs):
        _credit(panel, score, agreeing[0])
    elif panel.has_better_field and all(witness.is_constant for witness in panel.witnesses):
        pass  # Such a field describes the agent, as its name or version would.
    elif agreeing and _may_outvote(panel, agreeing[0]):
        _credit(panel, score, agreeing[0])
        _outvote(panel, score, agreeing[0])
    else:
        _score_without_majority(panel, score)
    return score


def _agree(one: Witness, other: Witness) -> bool:
    """A set in its given order is no answer where another has put it in a different one."""
    is_copy = one.value.kind == "set" and one.is_echo != other.is_echo
    return same_value(one.value, other.value) and not is_copy


def _pair_result(panel: Panel, earlier: Witness, later: Witness) -> PairResult:
    least = 1 / (4 * len(earlier.past) + 4) if earlier.past else 1.0
    chance = max(earlier.chance_of(later.value), least)
    return panel.result(earlier, later, agreed=_agree(earlier, later), chance=chance)


def _credit(panel: Panel, score: FieldScore, jury: tuple[Witness, Witness]) -> None:
    if panel.has_right_answers or panel.pair(*jury).agreement.is_usual:
        for witness in panel.witnesses:
            if any(_agree(witness, other) for other in panel.others(witness)):
                score.marks[witness.listing_id] = Mark("right", witness.chance_of(witness.value))
                score.confirmed.add(witness.listing_id)


def _may_outvote(panel: Panel, jury: tuple[Witness, Witness]) -> bool:
    """Two that agree outvote a third, unless they fail answer keys or ignore their input."""
    if any(juror.fails_keys for juror in jury):
        return False
    if all(juror.is_constant for juror in jury) and not panel.has_right_answers:
        [third] = (witness for witness in panel.witnesses if witness not in jury)
        if third.value.kind != "label" and third.variety >= SOME_VARIETY and _is_steady(third):
            return False
    return panel.has_right_answers or panel.pair(*jury).agreement.is_usual


def _outvote(panel: Panel, score: FieldScore, jury: tuple[Witness, Witness]) -> None:
    for witness in panel.witnesses:
        if witness.listing_id not in score.marks:
            is_proven = panel.has_right_answers and not witness.outranks(jury)
            chance = witness.chance_of(jury[0].value)
            score.marks[witness.listing_id] = Mark(_verdict(is_proven), chance, by_majority=True)


def _score_without_majority(panel: Panel, score: FieldScore) -> None:
    score.wants_third = panel.may_have_right_answers()
    for witness in panel.witnesses:
        for rival in panel.others(witness):
            if not _agree(witness, rival) and (mark := _loses_to(panel, witness, rival)):
                score.marks[witness.listing_id] = mark
                credit = Mark("right", rival.chance_of(rival.value))
                score.marks.setdefault(rival.listing_id, credit)
    if not any(_changed(witness) for witness in panel.witnesses) or not score.marks:
        score.wants_repeat = _worth_repeating(panel)
    is_steady = all(_is_steady(witness) for witness in panel.witnesses)
    has_no_verdict = not score.marks and not panel.has_better_field
    score.is_unresolved = not score.marks and panel.has_right_answers
    score.is_unresolved |= has_no_verdict and is_steady and len(panel.witnesses) == 2


def _loses_to(panel: Panel, witness: Witness, rival: Witness) -> Mark | None:
    """The rules for two sellers. Only a rival that repeats its own answers can win by them."""
    if rival.fails_keys or not _is_steady(rival):
        return None
    chance = witness.chance_of(rival.value)
    if witness.fails_keys and rival.passes_keys:
        return Mark("wrong", chance)
    if _changed(witness) and (rival.again or _has_been_repeated(rival)):
        is_proven = panel.has_right_answers or (_has_been_repeated(rival) and rival.variety > 1)
        return (
            Mark(_verdict(is_proven), chance) if is_proven or not panel.has_better_field else None
        )
    if _is_less_steady(witness, rival) and not panel.has_better_field:
        return Mark("doubtful", chance)
    if witness.is_constant and _varies(rival):
        is_proven = rival.variety >= _CLEAR_VARIETY and rival.value.kind != "label"
        return Mark(_verdict(is_proven and not witness.outranks([rival])), chance)
    return Mark("doubtful", chance) if _is_less_likely(panel, witness, rival) else None


def _is_less_steady(witness: Witness, rival: Witness) -> bool:
    """A constant is always steady, so against one a single change proves nothing."""
    if rival.history.repeats.hits < 1.5 or (rival.is_constant and _changes(witness) < 1.5):
        return False
    return _change_rate(witness) >= _SELDOM + 2 * _change_rate(rival)


def _is_less_likely(panel: Panel, witness: Witness, rival: Witness) -> bool:
    """Where both are steady and both vary, nothing is proved, but there may be a better bet."""
    if panel.has_better_field or witness.passes_keys:
        return False
    if panel.has_right_answers and rival.is_established and witness.was_never_right:
        return True
    return rival.follows_input_size and witness.ignores_input_size


def _varies(witness: Witness) -> bool:
    if witness.variety >= SOME_VARIETY:
        return True
    shares = [witness.chance_of(value) for value in witness.past]
    is_steady = witness.history.repeats.hits > 2.5 and _changes(witness) < 1.5
    return len(shares) >= 4 and max(shares) <= 0.8 and (is_steady or _never_changes(witness))


def _changed(witness: Witness) -> bool:
    return witness.again is not None and not same_value(witness.value, witness.again)


def _is_steady(witness: Witness) -> bool:
    return not _changed(witness) and witness.history.repeats.is_usual


def _has_been_repeated(witness: Witness) -> bool:
    return witness.history.repeats.count >= _SOME_REPEATS


def _never_changes(witness: Witness) -> bool:
    """A guess among a few labels is often repeated by chance, so they take more repeats."""
    enough = ENOUGH_REPEATS if witness.value.kind == "label" else _SOME_REPEATS
    return witness.history.repeats.count >= enough and _change_rate(witness) < _SELDOM


def _often_changes(witness: Witness) -> bool:
    return _has_been_repeated(witness) and not witness.history.repeats.is_usual


def _changes(witness: Witness) -> float:
    return witness.history.repeats.count - witness.history.repeats.hits


def _change_rate(witness: Witness) -> float:
    return _changes(witness) / (witness.history.repeats.count or 1)


def _worth_repeating(panel: Panel) -> list[str]:
    """Until a field is known to have right answers, repeats stop once their outcome is known."""
    witnesses = panel.witnesses
    if all(_often_changes(witness) for witness in witnesses):
        return []
    return [
        witness.listing_id
        for witness in witnesses
        if witness.again is None and (panel.has_right_answers or not _never_changes(witness))
    ]


def _verdict(is_proven: bool) -> Verdict:
    return "wrong" if is_proven else "doubtful"

"""Scoring a field that has one right value: a number, a label, a word or a set of them."""

from itertools import combinations

from piecework_routing.accuracy.comparing import same_value
from piecework_routing.accuracy.evidence import Mark, PairResult, Verdict
from piecework_routing.accuracy.history import ENOUGH_REPEATS
from piecework_routing.accuracy.voters import SOME_VARIETY, FieldScore, Panel, Voter

#: How many different values a rival must give before a constant one is wrong.
_CLEAR_VARIETY = 5
#: After about this many repeats it is known whether a listing's values change.
_SOME_REPEATS, _SELDOM = 3.5, 0.15


def score_values(panel: Panel) -> FieldScore:
    pairs = list(combinations(panel.voters, 2))
    score = FieldScore(pairs=[_pair_result(panel, *pair) for pair in pairs])
    agreeing = [pair for pair in pairs if _agree(*pair)]
    if len(agreeing) == len(pairs):
        _credit(panel, score, agreeing[0])
    elif panel.has_better_field and all(voter.is_constant for voter in panel.voters):
        pass  # Such a field describes the agent, as its name or version would.
    elif agreeing and _may_outvote(panel, agreeing[0]):
        _credit(panel, score, agreeing[0])
        _outvote(panel, score, agreeing[0])
    else:
        _score_without_majority(panel, score)
    return score


def _agree(one: Voter, other: Voter) -> bool:
    """A set in its given order is no answer where another has put it in a different one."""
    is_copy = one.value.kind == "set" and one.is_echo != other.is_echo
    return same_value(one.value, other.value) and not is_copy


def _pair_result(panel: Panel, earlier: Voter, later: Voter) -> PairResult:
    least = 1 / (4 * len(earlier.past) + 4) if earlier.past else 1.0
    chance = max(earlier.chance_of(later.value), least)
    return panel.result(earlier, later, agreed=_agree(earlier, later), chance=chance)


def _credit(panel: Panel, score: FieldScore, peers: tuple[Voter, Voter]) -> None:
    if panel.has_right_answers or panel.pair(*peers).agreement.is_usual:
        for voter in panel.voters:
            if any(_agree(voter, other) for other in panel.others(voter)):
                score.marks[voter.listing_id] = Mark("right", voter.chance_of(voter.value))
                score.confirmed.add(voter.listing_id)


def _may_outvote(panel: Panel, peers: tuple[Voter, Voter]) -> bool:
    """Two that agree outvote a third, unless they fail answer keys or ignore their input."""
    if any(peer.fails_keys for peer in peers):
        return False
    if all(peer.is_constant for peer in peers) and not panel.has_right_answers:
        [third] = (voter for voter in panel.voters if voter not in peers)
        if third.value.kind != "label" and third.variety >= SOME_VARIETY and _is_steady(third):
            return False
    return panel.has_right_answers or panel.pair(*peers).agreement.is_usual


def _outvote(panel: Panel, score: FieldScore, peers: tuple[Voter, Voter]) -> None:
    for voter in panel.voters:
        if voter.listing_id not in score.marks:
            is_proven = panel.has_right_answers and not voter.outranks(peers)
            chance = voter.chance_of(peers[0].value)
            score.marks[voter.listing_id] = Mark(_verdict(is_proven), chance, by_majority=True)


def _score_without_majority(panel: Panel, score: FieldScore) -> None:
    score.wants_third = panel.may_have_right_answers()
    for voter in panel.voters:
        for rival in panel.others(voter):
            if not _agree(voter, rival) and (mark := _loses_to(panel, voter, rival)):
                score.marks[voter.listing_id] = mark
                credit = Mark("right", rival.chance_of(rival.value))
                score.marks.setdefault(rival.listing_id, credit)
    if not any(_changed(voter) for voter in panel.voters) or not score.marks:
        score.wants_repeat = _worth_repeating(panel)
    is_steady = all(_is_steady(voter) for voter in panel.voters)
    has_no_verdict = not score.marks and not panel.has_better_field
    score.is_unresolved = not score.marks and panel.has_right_answers
    score.is_unresolved |= has_no_verdict and is_steady and len(panel.voters) == 2


def _loses_to(panel: Panel, voter: Voter, rival: Voter) -> Mark | None:
    """The rules for two sellers. Only a rival that repeats its own answers can win by them."""
    if rival.fails_keys or not _is_steady(rival):
        return None
    chance = voter.chance_of(rival.value)
    if voter.fails_keys and rival.passes_keys:
        return Mark("wrong", chance)
    if _changed(voter) and (rival.again or _has_been_repeated(rival)):
        is_proven = panel.has_right_answers or (_has_been_repeated(rival) and rival.variety > 1)
        return (
            Mark(_verdict(is_proven), chance) if is_proven or not panel.has_better_field else None
        )
    if _is_less_steady(voter, rival) and not panel.has_better_field:
        return Mark("doubtful", chance)
    if voter.is_constant and _varies(rival):
        is_proven = rival.variety >= _CLEAR_VARIETY and rival.value.kind != "label"
        return Mark(_verdict(is_proven and not voter.outranks([rival])), chance)
    return Mark("doubtful", chance) if _is_less_likely(panel, voter, rival) else None


def _is_less_steady(voter: Voter, rival: Voter) -> bool:
    """A constant is always steady, so against one a single change proves nothing."""
    if rival.history.repeats.hits < 1.5 or (rival.is_constant and _changes(voter) < 1.5):
        return False
    return _change_rate(voter) >= _SELDOM + 2 * _change_rate(rival)


def _is_less_likely(panel: Panel, voter: Voter, rival: Voter) -> bool:
    """Where both are steady and both vary, nothing is proved, but there may be a better bet."""
    if panel.has_better_field or voter.passes_keys:
        return False
    if panel.has_right_answers and rival.is_established and voter.was_never_right:
        return True
    return rival.follows_input_size and voter.ignores_input_size


def _varies(voter: Voter) -> bool:
    if voter.variety >= SOME_VARIETY:
        return True
    shares = [voter.chance_of(value) for value in voter.past]
    is_steady = voter.history.repeats.hits > 2.5 and _changes(voter) < 1.5
    return len(shares) >= 4 and max(shares) <= 0.8 and (is_steady or _never_changes(voter))


def _changed(voter: Voter) -> bool:
    return voter.again is not None and not same_value(voter.value, voter.again)


def _is_steady(voter: Voter) -> bool:
    return not _changed(voter) and voter.history.repeats.is_usual


def _has_been_repeated(voter: Voter) -> bool:
    return voter.history.repeats.count >= _SOME_REPEATS


def _never_changes(voter: Voter) -> bool:
    """A guess among a few labels is often repeated by chance, so they take more repeats."""
    enough = ENOUGH_REPEATS if voter.value.kind == "label" else _SOME_REPEATS
    return voter.history.repeats.count >= enough and _change_rate(voter) < _SELDOM


def _often_changes(voter: Voter) -> bool:
    return _has_been_repeated(voter) and not voter.history.repeats.is_usual


def _changes(voter: Voter) -> float:
    return voter.history.repeats.count - voter.history.repeats.hits


def _change_rate(voter: Voter) -> float:
    return _changes(voter) / (voter.history.repeats.count or 1)


def _worth_repeating(panel: Panel) -> list[str]:
    """Until a field is known to have right answers, repeats stop once their outcome is known."""
    voters = panel.voters
    if all(_often_changes(voter) for voter in voters):
        return []
    return [
        voter.listing_id
        for voter in voters
        if voter.again is None and (panel.has_right_answers or not _never_changes(voter))
    ]


def _verdict(is_proven: bool) -> Verdict:
    return "wrong" if is_proven else "doubtful"

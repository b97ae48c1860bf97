"""Scoring a case: each field is scored by its type, and the fields' verdicts are combined.

The method is multi-task peer prediction (Dasgupta and Ghosh 2013; Shnayder, Agarwal, Frongillo and
Parkes 2016): agreement on the same input counts only as far as it exceeds agreement across inputs.
"""

from collections.abc import Iterator

from piecework_routing.accuracy.cases import Case
from piecework_routing.accuracy.evidence import Mark
from piecework_routing.accuracy.records import Record
from piecework_routing.accuracy.texts import score_texts
from piecework_routing.accuracy.values import score_values
from piecework_routing.accuracy.voters import FieldScore, Panel, Voter

_SEVERITY = {"right": 0, "doubtful": 1, "wrong": 2}


def score_case(case: Case, record: Record) -> FieldScore:
    """A listing gets its worst mark on any field, and among equal ones the most telling."""
    total = FieldScore()
    for panel in _panels(case, record):
        texts = sum(voter.value.is_free_text for voter in panel.voters)
        score = score_texts(panel) if 2 * texts >= len(panel.voters) else score_values(panel)
        for listing_id, mark in score.marks.items():
            total.marks[listing_id] = max(mark, total.marks.get(listing_id, mark), key=_weight)
        total.on_topic |= score.on_topic
        total.pairs += score.pairs
        total.wants_third |= score.wants_third
        total.wants_repeat += score.wants_repeat
        total.is_unresolved |= score.is_unresolved
        total.confirmed |= score.confirmed
        total.weaker |= score.weaker
    if total.is_unresolved:
        total.marks = {name: mark for name, mark in total.marks.items() if mark.verdict != "right"}
        total.confirmed.clear()
    return total


def _weight(mark: Mark) -> tuple[int, float]:
    return _SEVERITY[mark.verdict], -mark.chance


def _panels(case: Case, record: Record) -> Iterator[Panel]:
    """One for each field that at least two listings gave."""
    listings = case.by_listing()
    names = sorted({name for answers in listings for name in answers[0].values})
    proven = {name for name in names if record.has_right_answers(name)}
    for name in names:
        voters = [
            Voter(answers, name, case.input, record)
            for answers in listings
            if name in answers[0].values
        ]
        if len(voters) > 1:
            has_better_field = bool(proven) and name not in proven
            yield Panel(name, voters, case.input, record, name in proven, has_better_field)

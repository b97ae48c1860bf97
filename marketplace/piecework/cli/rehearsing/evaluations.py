"""Running cases, and counting how well an agent did on them."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

from msgspec import Struct

from piecework.cli.progress import working
from piecework.cli.rehearsing.cases import Case, expected, shortfalls
from piecework.cli.rehearsing.rehearsal import Rehearsal
from piecework.cli.selling.decision_logs import listening
from piecework.kit.decisions import Decision
from piecework.kit.stalls import canonical
from piecework_schemas.errors import InvalidRequest, PieceworkError
from piecework_schemas.manifests import Example

COUNTS = ("steps", "rework", "wrong_skill_calls", "tokens")
_NOT_RUN = ("invalid_arguments", "missing_argument", "allowance_spent", "circuit_open")


class Score(Struct, frozen=True):
    name: str
    completed: bool
    #: Why it is not completed.
    faults: list[str]
    steps: int
    rework: int
    wrong_skill_calls: int
    tokens: int


class Totals(Struct, frozen=True):
    cases: int
    completed: int
    steps: int
    rework: int
    wrong_skill_calls: int
    tokens: int


class Comparison(Struct, frozen=True):
    """Over the cases that both runs have."""

    before: Totals
    now: Totals
    regressed: list[str]
    mended: list[str]


class Evaluation(Struct, frozen=True, omit_defaults=True):
    totals: Totals
    cases: list[Score]
    against: Comparison | None = None


class _Decisions(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.by_task: defaultdict[str, list[Decision]] = defaultdict(list)

    def emit(self, record: logging.LogRecord) -> None:
        self.by_task[vars(record)["task_id"]].append(vars(record)["decision"])


async def evaluate(
    cases: Sequence[Case], rehearse: Callable[[], Rehearsal], folder: Path
) -> list[Score]:
    """Every case is checked before any is run, because running one may cost tokens."""
    ready, decisions, scores = _prepared(cases, rehearse, folder), _Decisions(), []
    with listening(decisions), working("Running the cases", len(ready)) as work:
        for case, rehearsal, example in ready:
            result = await rehearsal.call(
                case.capability, example.input, conversation=case.conversation, replies=case.replies
            )
            faults = list(shortfalls(result, case.outcome, example))
            scores.append(_score(case, faults, decisions.by_task.pop(result.task_id, [])))
            work.done += 1
    return scores


def evaluation_of(scores: list[Score], earlier: Evaluation | None) -> Evaluation:
    if earlier is None:
        return Evaluation(_totals(scores), scores)
    before = {each.name: each for each in earlier.cases}
    shared = [each for each in scores if each.name in before]
    changed = [each for each in shared if each.completed != before[each.name].completed]
    comparison = Comparison(
        before=_totals([before[each.name] for each in shared]),
        now=_totals(shared),
        regressed=[each.name for each in changed if not each.completed],
        mended=[each.name for each in changed if each.completed],
    )
    return Evaluation(_totals(scores), scores, comparison)


def _prepared(
    cases: Sequence[Case], rehearse: Callable[[], Rehearsal], folder: Path
) -> list[tuple[Case, Rehearsal, Example]]:
    [(name, count)] = Counter(case.name for case in cases).most_common(1)
    if count > 1:
        raise InvalidRequest(f'{count} cases are named "{name}". Runs are compared by name.')
    ongoing: dict[str | None, Rehearsal] = {}
    ready = []
    for case in cases:
        if case.conversation is None or case.conversation not in ongoing:
            ongoing[case.conversation] = rehearse()
        rehearsal = ongoing[case.conversation]
        try:
            ready.append((case, rehearsal, expected(case, rehearsal, folder)))
        except PieceworkError as fault:
            raise type(fault)(f'The case "{case.name}": {fault.detail}') from None
    return ready


def _score(case: Case, faults: list[str], decisions: list[Decision]) -> Score:
    calls = [each for each in decisions if each.kind == "skill"]
    called = {each.tool for each in calls if each.outcome not in _NOT_RUN}
    faults += [f"It never called {name}." for name in case.skills or () if name not in called]
    return Score(
        name=case.name,
        completed=not faults,
        faults=faults,
        steps=len(decisions),
        rework=_rework(decisions),
        wrong_skill_calls=sum(_is_wrong(each, case) for each in calls),
        tokens=sum(each.tokens for each in decisions),
    )


def _rework(decisions: list[Decision]) -> int:
    """Those that failed or were refused, and calls of a skill that had succeeded already."""
    failed = sum(each.outcome != "ok" and each.tool != "stop" for each in decisions)
    good = [each for each in decisions if each.kind == "skill" and each.outcome == "ok"]
    return failed + len(good) - len({canonical([each.tool, each.arguments]) for each in good})


def _is_wrong(call: Decision, case: Case) -> bool:
    is_unwanted = case.skills is not None and call.tool not in case.skills
    return is_unwanted or call.outcome == "unknown_skill"


def _totals(scores: Sequence[Score]) -> Totals:
    counts = (sum(getattr(each, key) for each in scores) for key in ("completed", *COUNTS))
    return Totals(len(scores), *counts)

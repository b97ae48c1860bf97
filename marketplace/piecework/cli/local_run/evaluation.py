"""Evaluation: running test cases, and scoring the agent."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import click
from msgspec import Struct

from piecework.cli.buying.inputs import parse_value
from piecework.cli.files import read_bytes
from piecework.cli.local_run.runner import LocalRunner, RunResult
from piecework.cli.local_run.stores import LocalDictionary
from piecework.cli.selling.decision_log import capture_decisions
from piecework.cli.terminal import show_progress
from piecework.kit.decisions import Decision
from piecework.kit.loop import canonical_json
from piecework.rules.examples import checked_example, differences
from piecework.rules.file_fields import with_files
from piecework.rules.verifier import failed_checks
from piecework_schemas import limits
from piecework_schemas.cases import FileCase
from piecework_schemas.errors import InvalidInput, InvalidRequest, PieceworkError, quoted
from piecework_schemas.manifests import Example, Manifest
from piecework_schemas.tasks import Outcome

COUNTS = ("steps", "rework", "wrong_skill_calls", "tokens")
_NOT_RUN = ("invalid_arguments", "missing_argument", "allowance_spent", "circuit_open")


def example_cases(manifest: Manifest, *, with_effects: bool) -> list[FileCase]:
    return [
        FileCase(
            f"{each.id}[{index}]", each.id, given.input, output=given.output, checks=given.checks
        )
        for each in manifest.capabilities
        if with_effects or not each.effects
        for index, given in enumerate(each.examples)
    ]


def expected_example(case: FileCase, runner: LocalRunner, folder: Path) -> Example:
    """The case with canonical field names, and each `@PATH` in a file field stored as a file."""

    def store(name: str) -> str:
        path = folder / name
        return runner.stores.keep_file(read_bytes(str(path), limits.FILE_BYTES), path.name).id

    input = with_files(case.input, runner.fields(case.capability).schema_of, store)
    given = Example(input, case.output, case.checks)
    return checked_example(given, runner.capability(case.capability), runner.dictionary)


def mismatches(result: RunResult, outcome: Outcome, example: Example) -> Iterator[str]:
    if result.outcome != outcome:
        yield f"The outcome is {result.outcome}, not {outcome}. {result.detail or ''}".strip()
        return
    yield from differences(result.output, example)
    yield from failed_checks(result.output, example.checks)


def typed_input(arguments: Sequence[str], fields: LocalDictionary) -> dict[str, Any]:
    """From `name=value` and `name=@file`. A value is text if its field allows, and else JSON."""
    input = {}
    for argument in arguments:
        name, equals, text = argument.partition("=")
        if not equals or name in input:
            raise click.UsageError(f"{quoted(argument)} is not name=value, or repeats a name.")
        if not fields.find(name):
            raise InvalidInput(f"input: {fields.explain_unknown(name)}")
        input[name] = _typed(name, text, fields)
    return input


def _typed(name: str, text: str, fields: LocalDictionary) -> object:
    field = fields[name].field
    if text.startswith("@") and fields.holds_files([name]):
        return [text] if field.schema.get("type") == "array" else text
    return parse_value(text, field)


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
    """A comparison over the cases that both runs have."""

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
    cases: Sequence[FileCase], new_runner: Callable[[], LocalRunner], folder: Path
) -> list[Score]:
    """Every case is checked before any is run, because running one may cost tokens."""
    ready, decisions, scores = _prepared(cases, new_runner, folder), _Decisions(), []
    with capture_decisions(decisions), show_progress("Running the cases", len(ready)) as progress:
        for case, runner, example in ready:
            result = await runner.call(
                case.capability, example.input, conversation=case.conversation, replies=case.replies
            )
            faults = list(mismatches(result, case.outcome, example))
            scores.append(_score(case, faults, decisions.by_task.pop(result.task_id, [])))
            progress.done += 1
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
    cases: Sequence[FileCase], new_runner: Callable[[], LocalRunner], folder: Path
) -> list[tuple[FileCase, LocalRunner, Example]]:
    [(name, count)] = Counter(case.name for case in cases).most_common(1)
    if count > 1:
        raise InvalidRequest(f'{count} cases are named "{name}". Runs are compared by name.')
    ongoing: dict[str | None, LocalRunner] = {}
    ready = []
    for case in cases:
        if case.conversation is None or case.conversation not in ongoing:
            ongoing[case.conversation] = new_runner()
        runner = ongoing[case.conversation]
        try:
            ready.append((case, runner, expected_example(case, runner, folder)))
        except PieceworkError as fault:
            raise type(fault)(f'The case "{case.name}": {fault.detail}') from None
    return ready


def _score(case: FileCase, faults: list[str], decisions: list[Decision]) -> Score:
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
    """Count failed or refused decisions, and repeats of a skill call that had succeeded."""
    failed = sum(each.outcome != "ok" and each.tool != "stop" for each in decisions)
    good = [each for each in decisions if each.kind == "skill" and each.outcome == "ok"]
    return failed + len(good) - len({canonical_json([each.tool, each.arguments]) for each in good})


def _is_wrong(call: Decision, case: FileCase) -> bool:
    is_unwanted = case.skills is not None and call.tool not in case.skills
    return is_unwanted or call.outcome == "unknown_skill"


def _totals(scores: Sequence[Score]) -> Totals:
    counts = (sum(getattr(each, key) for each in scores) for key in ("completed", *COUNTS))
    return Totals(len(scores), *counts)

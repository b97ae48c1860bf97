"""Which of an agent's operations go into the manifest."""

import re
from collections.abc import Collection, Iterable, Mapping
from fnmatch import translate

from piecework_adapters.drafting.words import snake_case
from piecework_adapters.foreign.agents import ForeignAgent, Operation
from piecework_schemas import limits
from piecework_schemas.errors import InvalidRequest, TooLarge, did_you_mean, quoted
from piecework_schemas.imports import Baseline, Choices

NO_ROOM = (
    f"A manifest holds {limits.CAPABILITIES_PER_MANIFEST} capabilities and "
    f"{limits.DOCUMENT_BYTES:,} bytes. Import it into another listing, with --only and --name."
)
#: About the least that each takes in a manifest. What cannot fit is not even drafted.
_CAPABILITY_BYTES, _FIELD_BYTES = 800, 70
_LEFT_OUT = "It was left out. To add it, use --include."
_NEW = "It is new, and others were left out before. To add it, use --include."
DESTRUCTIVE = (
    "It can overwrite or delete, and customers would do that with your access. "
    "To add it, use --include."
)
_DELETING_WORDS = frozenset({"delete", "destroy", "drop", "erase", "purge", "remove", "wipe"})


class Names:
    """Finds operations by their own names, or by their ids' last parts."""

    def __init__(self, agent: ForeignAgent, stems: Mapping[str, str]) -> None:
        skipped = {each.name: each.name for each in agent.skipped}
        self._names = skipped | {stem: name for name, stem in stems.items()} | {n: n for n in stems}

    def one(self, option: str, given: str) -> str:
        if given not in self._names:
            hint = did_you_mean(given, self._names)
            raise InvalidRequest(f"{option}: the agent has no operation {quoted(given)}.{hint}")
        return self._names[given]

    def matching(self, option: str, patterns: Collection[str]) -> set[str]:
        if sum("*" in pattern for pattern in patterns) > limits.WILDCARD_PATTERNS:
            raise TooLarge(f'{option}: {limits.WILDCARD_PATTERNS} patterns with "*" are the most.')
        return {name for pattern in patterns for name in self._matching(option, pattern)}

    def _matching(self, option: str, pattern: str) -> list[str]:
        if "*" not in pattern:
            return [self.one(option, pattern)]
        fits = re.compile(translate(re.sub(r"[?\[]", r"[\g<0>]", pattern)), re.IGNORECASE).match
        found = [name for spelling, name in self._names.items() if fits(spelling)]
        return found or [self.one(option, pattern)]


def destructive_among(operations: list[Operation]) -> set[str]:
    """Many descriptions have no way to say that an operation deletes, except by its name."""
    return {
        each.name
        for each in operations
        if each.effects == "destructive"
        or (each.effects != "none" and _DELETING_WORDS & {*snake_case(each.name).split("_")})
    }


def asked_for(
    names: Names, choices: Choices, edited: Collection[str], baseline: Baseline | None
) -> set[str]:
    """The operations that the publisher has included, named in full or added to the manifest."""
    named = [pattern for pattern in choices.only if "*" not in pattern]
    now = names.matching("include", choices.include) | names.matching("only", named)
    if not baseline:
        return now
    added = (name for name in edited if name not in baseline.operations)
    return now.union(baseline.included, added)


def select(
    operations: list[Operation],
    names: Names,
    choices: Choices,
    edited: Collection[str] | None,
    baseline: Baseline | None,
    withheld: Collection[str],
) -> tuple[list[Operation], dict[str, str]]:
    """Those to draft, and the reason for each of the rest. `edited` has an earlier draft's.

    `withheld` are destructive, and wait until the publisher asks for them.
    """
    all_names = {each.name for each in operations}
    if choices.only:
        reasons = dict.fromkeys(all_names - names.matching("only", choices.only), _LEFT_OUT)
    else:
        reasons = {} if edited is None else _left_out_before(all_names, edited, baseline)
    reasons = dict.fromkeys(withheld, DESTRUCTIVE) | reasons
    for name in names.matching("include", choices.include):
        reasons.pop(name, None)
    reasons |= dict.fromkeys(all_names & names.matching("exclude", choices.exclude), _LEFT_OUT)
    wanted = [each for each in operations if each.name not in reasons]
    wanted.sort(key=lambda each: (each.name not in (edited or ()), each.name))
    fitting = list(_fitting(wanted))
    return fitting, reasons | {each.name: NO_ROOM for each in wanted[len(fitting) :]}


def _left_out_before(
    names: set[str], edited: Collection[str], baseline: Baseline | None
) -> dict[str, str]:
    """A publisher who chose among the operations would not want new ones put on sale unasked."""
    absent = names.difference(edited)
    if not baseline:
        return dict.fromkeys(absent, _LEFT_OUT)
    left_out = absent & {*baseline.left_out, *baseline.operations}
    withheld = left_out.intersection(baseline.withheld)
    new = absent.difference(left_out, baseline.failed) if left_out - withheld else ()
    reasons = dict.fromkeys(left_out, _LEFT_OUT) | dict.fromkeys(withheld, DESTRUCTIVE)
    return reasons | dict.fromkeys(new, _NEW)


def _fitting(operations: list[Operation]) -> Iterable[Operation]:
    size = 0
    for operation in operations[: limits.CAPABILITIES_PER_MANIFEST]:
        if size > limits.DOCUMENT_BYTES:
            return
        size += _CAPABILITY_BYTES + min(len(operation.description), limits.DESCRIPTION_CHARS)
        size += _FIELD_BYTES * (len(operation.inputs) + len(operation.outputs))
        yield operation

"""Writes a regular expression from examples, and is paid only if another seller's checker agrees.

Each text is cut into runs of digits, of letters and of single other characters. Texts with the
same sequence of runs share one alternative of the pattern.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

import re2

from piecework import Agent

_RUN = re.compile(r"(?P<digits>[0-9]+)|(?P<letters>[A-Za-z]+)|.", re.DOTALL)

#: The runs that stand at one place in texts of one shape.
Column = Sequence[str]

agent = Agent(
    "pattern-writer",
    version="1.1.0",
    description="Writes regular expressions from examples.",
    title="Pattern writer",
    categories=["code", "text"],
    readme=Path("../readmes/pattern-writer.md"),
)


@agent.capability(
    "regex.write",
    title="Write a regular expression",
    outputs=["regex_pattern"],
    price="0.01",
    checker={"capability": "regex.check", "agents": ["umpire/pattern-tester"]},
    use_when="You have samples of a code or an id, and want a pattern for others like them.",
    not_for="Rules about values, such as even numbers or real dates. It sees only their form.",
    examples=[
        {
            "input": {"matching_texts": ["AB-123", "XY-98"], "non_matching_texts": ["ab-123"]},
            "output": {"regex_pattern": r"[A-Z]{2}\-[0-9]{2,3}"},
        }
    ],
)
def write(matching_texts: list[str], non_matching_texts: Sequence[str] = ()) -> dict[str, str]:
    """Writes a pattern that matches some texts and others of their form, but not the rest."""
    shapes = _shapes(matching_texts)
    for describe in (_by_class, _by_shared_ends, _by_characters):
        pattern = "|".join(_alternative(columns, describe) for columns in shapes)
        if not any(map(re2.compile(pattern).fullmatch, non_matching_texts)):
            break
    # If even the narrowest pattern lets a wrong text through, the checker makes it free.
    return {"regex_pattern": pattern}


def _shapes(texts: list[str]) -> list[list[Column]]:
    rows = defaultdict(list)
    for text in texts:
        runs = list(_RUN.finditer(text))
        rows[tuple(run.lastgroup or run[0] for run in runs)].append([run[0] for run in runs])
    return [list(zip(*alike, strict=True)) for alike in rows.values()]


def _alternative(columns: list[Column], describe: Callable[[Column], str]) -> str:
    return "".join(
        describe(column) if _is_variable(column[0]) else re2.escape(column[0]) for column in columns
    )


def _is_variable(run: str) -> bool:
    return run.isascii() and run.isalnum()


def _by_class(column: Column) -> str:
    """Any digits, or any letters of the cases that were seen."""
    seen = "".join(column)
    classes = {"0-9": str.isdigit, "A-Z": str.isupper, "a-z": str.islower}
    ranges = "".join(name for name, holds in classes.items() if any(map(holds, seen)))
    return f"[{ranges}]{_repeats(column)}" if seen else ""


def _by_shared_ends(column: Column) -> str:
    """Keeps the characters that all the runs begin or end with."""
    start = _shared_start(column)
    rests = [run.removeprefix(start) for run in column]
    end = _shared_start([rest[::-1] for rest in rests])[::-1]
    return start + _by_class([rest.removesuffix(end) for rest in rests]) + end


def _by_characters(column: Column) -> str:
    """One of the words that were seen, or for a number, the digits seen at each place."""
    if column[0].isalpha():
        return f"(?:{'|'.join(sorted(set(column)))})"
    if len(set(map(len, column))) > 1:
        return _by_shared_ends(column)
    return "".join(f"[{min(digits)}-{max(digits)}]" for digits in zip(*column, strict=True))


def _shared_start(runs: Column) -> str:
    first, last = min(runs), max(runs)
    return next((first[:index] for index, char in enumerate(first) if char != last[index]), first)


def _repeats(column: Column) -> str:
    least, most = min(map(len, column)), max(map(len, column))
    if least == most:
        return "" if most == 1 else f"{{{most}}}"
    return f"{{{least},{most}}}"

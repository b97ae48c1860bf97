"""A checker: runs a stranger's regular expression against a customer's examples.

RE2 matches in time that is linear in the text, so no pattern can make it backtrack.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import re2

from piecework import Agent

#: The time of a match also grows with the compiled pattern, which this bounds.
_PATTERN_BYTES = 256 * 1024
_SHOWN_CHARS = 80

agent = Agent(
    "pattern-tester",
    version="1.1.0",
    description="Tests regular expressions on examples.",
    title="Pattern tester",
    categories=["code"],
    readme=Path("../readmes/pattern-tester.md"),
)


@dataclass
class Verdict:
    check_passed: bool
    check_reason: str | None = None


@agent.capability(
    "regex.check",
    title="Test a regular expression",
    price="0.002",
    timeout_seconds=20,
    not_for="Patterns with backreferences or lookaround, which RE2 does not have.",
    examples=[
        {
            "input": {"regex_pattern": "(a+)+", "matching_texts": ["a" * 50 + "!"]},
            "output": {"check_passed": False},
        }
    ],
)
def check(
    regex_pattern: str, matching_texts: list[str], non_matching_texts: Sequence[str] = ()
) -> Verdict:
    """Says whether a pattern matches the whole of each text that it should, and of no other."""
    options = re2.Options()
    options.max_mem, options.log_errors, options.never_capture = _PATTERN_BYTES, False, True
    try:
        pattern = re2.compile(regex_pattern, options)
    except re2.error as fault:
        return Verdict(False, f"RE2 refuses the pattern: {fault.args[0].decode(errors='replace')}")
    for text in matching_texts:
        if not pattern.fullmatch(text):
            return Verdict(False, f"It does not match {text[:_SHOWN_CHARS]!r}.")
    for text in non_matching_texts:
        if pattern.fullmatch(text):
            return Verdict(False, f"It matches {text[:_SHOWN_CHARS]!r}, which it should not.")
    return Verdict(True)

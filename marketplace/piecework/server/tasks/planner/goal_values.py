"""The values that a model may write into a step.

They must come from the goal, so that no seller's text can slip in an address or an amount.
"""

import re

from piecework.server.market.dictionary import Dictionary
from piecework_schemas.errors import NoPlan, quoted

Value = str | int | float | bool | list[str]

_NUMBER = re.compile(r"\d+(?:\.\d+)?")
_THOUSANDS_MARK = re.compile(r"(?<=\d),(?=\d{3})")
#: A goal says "French" or "three" where a field needs "fr" or 3.
_CODE = re.compile(r"[A-Za-z]{2,3}(-[A-Za-z0-9]{2,4})?")
_SPELT_OUT = range(13)


def require_from_goal(field: str, value: Value, goal: str, dictionary: Dictionary) -> None:
    entry = dictionary.find(field)
    choices = entry.field.schema.get("enum", ()) if entry else ()
    for part in value if isinstance(value, list) else [value]:
        if part not in choices and not _is_in(goal, part):
            raise NoPlan(
                f"The value {quoted(str(part))} for {quoted(field)} is not written in the goal. "
                "Copy it exactly, bind the field, or leave it out."
            )


def _is_in(goal: str, value: str | float) -> bool:
    if isinstance(value, str):
        return _plain(value) in _plain(goal) or _CODE.fullmatch(value) is not None
    written = _NUMBER.findall(f"{goal} {_THOUSANDS_MARK.sub('', goal)}")
    return value in _SPELT_OUT or abs(value) in map(float, written)


def _plain(text: str) -> str:
    return " ".join(text.casefold().split())

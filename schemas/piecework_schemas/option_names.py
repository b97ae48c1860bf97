"""Recognises a task's option under a wrong spelling, so that it is refused and not ignored."""

import re
from difflib import get_close_matches
from functools import lru_cache

from piecework_schemas import limits
from piecework_schemas.requests import TaskRequest

_WHAT_TO_DO = ("input", "capability", "want", "workflow", "goal", "quote")
TASK_OPTIONS = tuple(name for name in TaskRequest.__struct_fields__ if name not in _WHAT_TO_DO)
OPTIONS = (*TASK_OPTIONS, "idempotency_key")

_SYNONYMS = {
    "max_price": "budget cost_limit max_budget max_cost max_spend max_usd maximum_price price_cap "
    "price_limit price_max spend_limit",
    "deadline_seconds": "timeout_seconds",
    "prefer": "preference preferred",
    "agent": "agent_id agent_name listing",
    "allow": "allow_list allowed allowed_agents",
    "deny": "denied denied_agents deny_list",
    "conversation": "conversation_id conversation_name",
}
#: Whatever follows one of these, as in `max_price_usd`, the option is meant.
_BEGINNINGS = {
    "maxprice": "max_price",
    "deadline": "deadline_seconds",
    "idempoten": "idempotency_key",
    "maxlatency": "max_latency_seconds",
    "minquality": "min_quality",
}
_OUR_PREFIX = re.compile(r"(x[-_])?(piecework[-_./:]?)?")
_NOT_A_LETTER = re.compile(r"[^a-z0-9]")
_LIKENESS = 0.85


def option_like(name: str, others: tuple[str, ...] = ()) -> str | None:
    """The option, or the one of `others`, that this name is or was probably meant to be."""
    return _option_like(name, others) if len(name) <= limits.NAME_CHARS else None


def misplaced_option(name: str, value: object) -> str | None:
    """Like `option_like`, for places where other programs use such words as labels of their own."""
    option = option_like(name)
    if option is None or "piecework" in name.lower():
        return option
    if option == "agent":
        return option if isinstance(value, str) and "/" in value else None
    is_label = option in ("version", "after", "metadata") or _letters(name).endswith(
        "conversationid"
    )
    return None if is_label else option


@lru_cache(maxsize=4096)
def _option_like(name: str, others: tuple[str, ...]) -> str | None:
    letters, spellings = _letters(_OUR_PREFIX.sub("", name.lower(), count=1)), _spellings(others)
    if letters in spellings:
        return spellings[letters]
    for beginning, option in _BEGINNINGS.items():
        if letters.startswith(beginning):
            return option
    alike = [each for each in spellings if abs(len(each) - len(letters)) <= 2]
    alike = [each for each in alike if letters and each[0] == letters[0]]
    transposed = [each for each in alike if sorted(each) == sorted(letters)]
    nearest = transposed or get_close_matches(letters, alike, 1, _LIKENESS)
    return spellings[nearest[0]] if nearest else None


@lru_cache(maxsize=8)
def _spellings(others: tuple[str, ...]) -> dict[str, str]:
    return {
        _letters(spelling): option
        for option in (*OPTIONS, *others)
        for spelling in (option, *_SYNONYMS.get(option, "").split())
    }


def _letters(name: str) -> str:
    return _NOT_A_LETTER.sub("", name.lower())

"""Whose fault an imported agent's error is, where only its text can tell.

Many agents report a customer's bad value and their seller's bad key in the same way. The first must
not cool the listing down, and the second must not be called the customer's input.
"""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Any, Literal

from piecework_schemas import limits
from piecework_schemas.errors import quoted
from piecework_schemas.manifests import Capability, path_of
from piecework_schemas.messages import INVALID_INPUT, Failure

Cause = Literal["credential", "account", "input"]

_KEY = (
    r"(?:(?:api|app|access|auth\w*|bearer|secret|subscription|licen[cs]e|client|consumer)"
    r" ?(?:key|token|secret)s?|app ?id|credentials?|authori[sz]ation|authentication|\bauth\b)"
)
_WRONG = (
    r"(?:invalid|not valid|incorrect|wrong|bad|expired|revoked|missing|required|unknown|disabled"
    r"|malformed|not (?:found|provided|set)|failed|denied|rejected|\bno\b)"
)
_CREDENTIAL = re.compile(
    rf"{_KEY}.{{0,40}}{_WRONG}|{_WRONG}.{{0,25}}{_KEY}"
    r"|unauthori[sz]ed|unauthenticated|not auth(?:ed|enticated)|invalid (?:client|grant)"
)
#: These may also be about something that the customer gave, such as a page token.
_BARE_KEY = re.compile(
    r"(?:invalid|incorrect|wrong|bad|expired|revoked|missing)(?: or \w+)? (key|token)\b"
    r"|\b(key|token):? (?:is |has |field )?(?:invalid|not valid|expired|revoked|required)"
)
_ACCOUNT = re.compile(
    r"\bquota\b|rate limit|usage limit|too many requests|billing (?:is |must be )?(?:not|enabled)"
    r"|credit balance|(?:insufficient|out of|no|not enough) credits|payment required"
    r"|(?:subscription|plan|trial) (?:is |has )?(?:expired|ended|inactive)|upgrade your"
)
_SELLERS_WORDS = re.compile(f"{_CREDENTIAL.pattern}|{_BARE_KEY.pattern}|{_ACCOUNT.pattern}")
_NOT_FOUND = re.compile(r"not found|no such|\bno\b.{0,40}\bfound|does(?: not|n't) exist")
_BAD_VALUE = re.compile(
    r"invalid|not (?:a |an )?valid|validation|unknown|unrecogni[sz]ed|unsupported|not supported"
    rf"|{_NOT_FOUND.pattern}|must (?:be|have|not)"
    r"|should (?:be|have)|out of range|too (?:long|short|large|small)|malformed|required"
    r"|(?:cannot|can't|could not|failed to|unable to) parse|already exists"
)
_LEAST_QUOTED_CHARS = 3
_WORDS_COMPARED = 200
_NAMES_EXPLAINED = 3
CREDENTIAL_REFUSED = "Its seller must set or renew its credential."


def failure(message: str, input: Any, code: str) -> Failure:
    """The failure for an error text. It has `code` unless the text blames the `input`."""
    match cause_of(message, input):
        case "input":
            return Failure(INVALID_INPUT, message, nothing_done=True)
        case "credential":
            # Such texts quote a part of the key.
            return Failure(code, f"The agent refused its key. {CREDENTIAL_REFUSED}")
    return Failure(code, message)


def cause_of(message: str, input: Any) -> Cause | None:
    """None if the text does not say. What it quotes of the input is not taken for its own words."""
    names, values = _words_of(input)
    text = own_words = _folded(message)
    for value in sorted(values, key=len, reverse=True):
        own_words = re.sub(_as_words(value), "…", own_words) if value in text else own_words
    # An agent may echo a part of a value, with which a customer could put words in its mouth.
    if not any(_SELLERS_WORDS.search(value) for value in values):
        mentioned = " ".join(name for name in names if name in text)
        bare = _BARE_KEY.search(own_words)
        is_bare = bare and own_words == text and not any((bare[1] or bare[2]) in n for n in names)
        if is_bare or (_CREDENTIAL.search(own_words) and not re.search(_KEY, mentioned)):
            return "credential"
        if _ACCOUNT.search(own_words) and not _ACCOUNT.search(mentioned):
            return "account"
    is_about_input = own_words != text or any(_mentions(text, name) for name in names)
    is_refused = _BAD_VALUE.search(text) if is_about_input else names and _NOT_FOUND.search(text)
    return "input" if is_refused else None


def quotes_a_value(message: str, input: Any) -> bool:
    text = _folded(message)
    return any(_mentions(text, value) for value in _words_of(input)[1])


def with_field_names(message: str, capability: Capability) -> str:
    """Adds the customer's names for the inputs that an agent's error calls by its own."""
    keys = {name: str(path_of(name, capability.mapping)[-1]) for name in capability.all_inputs}
    notes = (
        f" ({quoted(key)} is the input {quoted(name)}.)"
        for name, key in keys.items()
        if key != name and re.search(rf"(?<!\w){re.escape(key)}['\"]?(?:[:\[]|\.\w)", message)
    )
    return message + "".join(islice(notes, _NAMES_EXPLAINED))


def _words_of(input: Any) -> tuple[set[str], set[str]]:
    """The names and the values in an input that are long enough to be known again in a text."""
    leaves = list(islice(_leaves("", input), _WORDS_COMPARED))
    names, values = ({_folded(leaf[side]) for leaf in leaves} for side in (0, 1))
    return names - {""}, {each for each in values if len(each) >= _LEAST_QUOTED_CHARS}


def _leaves(name: str, value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for key, held in value.items():
            yield from _leaves(key, held)
    elif isinstance(value, list):
        for item in value:
            yield from _leaves(name, item)
    else:
        yield name, "" if value is None or isinstance(value, bool) else str(value)


def _folded(text: str) -> str:
    return re.sub(r"[\s_-]+", " ", text[: limits.MESSAGE_CHARS]).strip().lower()


def _mentions(text: str, words: str) -> bool:
    return words in text and re.search(_as_words(words), text) is not None


def _as_words(words: str) -> str:
    return rf"(?<!\w){re.escape(words)}(?!\w)"

"""The forms of names and texts, and the ids that the platform makes."""

import os
import re
import unicodedata
from datetime import datetime
from functools import lru_cache
from typing import Annotated

from msgspec import Meta

from piecework_schemas import limits

#: What each pattern asks for, in words, for error messages.
PATTERN_HINTS: dict[str, str] = {}
#: In Python `$` also matches before a final newline; the look-ahead forbids that.
PYTHONS_END = r"$(?!\n)"


def _form(pattern: str, hint: str, most: int = limits.NAME_CHARS) -> Meta:
    anchored = f"^(?:{pattern}){PYTHONS_END}"
    PATTERN_HINTS[anchored] = hint
    return Meta(pattern=anchored, max_length=most)


_SLUG = "[a-z0-9][a-z0-9_-]*"
_VISIBLE = r"\s*[^\s\x00][^\x00]*"

Slug = Annotated[str, _form(_SLUG, 'lower-case letters, digits, "-" and "_", like "page-reader"')]
ListingName = Annotated[
    str,
    _form(f"{_SLUG}/{_SLUG}", 'ACCOUNT/NAME, like "acme/page-reader"', 2 * limits.NAME_CHARS + 1),
]
FieldName = Annotated[
    str, _form("[a-z][a-z0-9_]*", 'lower-case letters, digits and "_", like "page_title"')
]
MeterName = Annotated[
    str, _form("[a-z][0-9a-z_]*", 'lower-case letters, digits and "_", like "tokens"')
]
CapabilityId = Annotated[
    str, _form(rf"{_SLUG}(?:\.{_SLUG})*", 'lower-case words joined by ".", like "page.extract"')
]
Fact = Annotated[
    str, _form("[a-z0-9][a-z0-9_.:-]*", 'lower-case words joined by "_", like "order_placed"')
]
Reference = Annotated[
    str,
    _form(
        rf"item|{_SLUG}\.[A-Za-z0-9_-]+",
        '"input.FIELD", "STEP.FIELD", "item" or "item.KEY"',
        2 * limits.NAME_CHARS + 1,
    ),
]
Version = Annotated[str, _form("[0-9A-Za-z][0-9A-Za-z.+_-]*", 'a version, like "1.0.0"')]
Id = Annotated[str, _form("[a-z]+_[0-9a-z_]+", "an id that the marketplace gave out")]
Label = Annotated[str, _form(r"[^\x00-\x1f]+", "one line of text", limits.MESSAGE_CHARS)]
LabelKey = Annotated[
    str, _form(r"[^\x00-\x1f]+", 'one line of text, like "user"', limits.METADATA_KEY_CHARS)
]
LabelValue = Annotated[
    str, _form(r"[^\x00]*", "text without the character U+0000", limits.METADATA_VALUE_CHARS)
]
Title = Annotated[
    str,
    _form(
        r"(?=.*\S)[^\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]+",
        "one line of text",
        limits.TITLE_CHARS,
    ),
]
Readme = Annotated[str, _form(_VISIBLE, "text that is not blank", limits.README_CHARS)]
LegalText = Annotated[str, _form(_VISIBLE, "text that is not blank", limits.TERMS_CHARS)]
PostalAddress = Annotated[str, _form(_VISIBLE, "text that is not blank", limits.MESSAGE_CHARS)]
Prose = Annotated[str, _form(_VISIBLE, "text that is not blank", limits.DESCRIPTION_CHARS)]
Url = Annotated[
    str, _form(r"https?://[^\s\x00-\x1f]+", "an http:// or https:// address", limits.URL_CHARS)
]

_ID = re.compile(r"[a-z]+_[0-9a-f]{32}")
#: Where a word starts within `pageTitle` or `HTMLPage`, but not within `userIDs`.
_CAMEL_CASE_BOUNDARY = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z](?!s\b)[a-z])")


def new_id(kind: str, now: datetime) -> str:
    """An unguessable id that sorts by time, so that indexes grow at one end."""
    return f"{kind}_{int(now.timestamp() * 1000):012x}{os.urandom(10).hex()}"


def first_id_at(kind: str, moment: datetime) -> str:
    """It sorts after the ids made before `moment`, and before all others."""
    return f"{kind}_{int(moment.timestamp() * 1000):012x}"


def is_id(text: str) -> bool:
    """Whether `new_id` could have made this text, which is then safe in a NATS subject."""
    return len(text) <= limits.NAME_CHARS and _ID.fullmatch(text) is not None


def snake_case(name: str) -> str:
    """Empty for a name that has no Latin letter or digit."""
    return _snake_case(name[: limits.MESSAGE_CHARS])


@lru_cache(maxsize=4096)
def _snake_case(name: str) -> str:
    letters = unicodedata.normalize("NFKD", name)
    plain = "".join(letter for letter in letters if not unicodedata.combining(letter))
    return "_".join(re.findall("[a-z0-9]+", _CAMEL_CASE_BOUNDARY.sub("_", plain).lower()))

"""A text as full-text search sees it."""

import re
import unicodedata
from typing import NamedTuple

from piecework.server.unspaced import UNSPACED, pairs_in

_RUN = re.compile(f"[{UNSPACED}]+")
_WORD = re.compile(r"[^\W_]+")


class Terms(NamedTuple):
    """Both have spaces between their terms."""

    #: For PostgreSQL to stem.
    words: str
    #: Each character of unspaced text, and each pair, as PostgreSQL cannot find its words.
    grams: str


def terms_of(text: str, most_chars: int) -> Terms:
    plain = unicodedata.normalize("NFKC", text).casefold()[:most_chars]
    runs = _RUN.findall(plain)
    grams = {gram for run in runs for gram in (*run, *pairs_in(run))}
    return Terms(" ".join(_WORD.findall(_RUN.sub(" ", plain))), " ".join(grams))

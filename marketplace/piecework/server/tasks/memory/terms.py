"""A text as full-text search sees it."""

import re
import unicodedata
from itertools import pairwise
from typing import NamedTuple

#: Scripts that put no spaces between words, or that join particles to them: Thai, Lao, Burmese,
#: Khmer, Japanese, Chinese and Korean.
_UNSPACED = re.compile(
    r"[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
    r"\U00020000-\U000323af]+"
)
_WORD = re.compile(r"[^\W_]+")


class Terms(NamedTuple):
    """Both have spaces between their terms."""

    #: For PostgreSQL to stem.
    words: str
    #: Each character of unspaced text, and each pair, as PostgreSQL cannot find its words.
    grams: str


def terms_of(text: str, most_chars: int) -> Terms:
    plain = unicodedata.normalize("NFKC", text).casefold()[:most_chars]
    runs = _UNSPACED.findall(plain)
    grams = {gram for run in runs for gram in (*run, *map("".join, pairwise(run)))}
    return Terms(" ".join(_WORD.findall(_UNSPACED.sub(" ", plain))), " ".join(grams))

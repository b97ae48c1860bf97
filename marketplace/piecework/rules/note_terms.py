"""Splits a note or a query into terms for full-text search."""

import unicodedata
from typing import NamedTuple

from piecework_schemas.words import pairs_in, segments_in


class NoteTerms(NamedTuple):
    """Each field is a list of terms separated by spaces."""

    #: For PostgreSQL to stem.
    words: str
    #: What PostgreSQL's parser would lose: each character of unspaced text, each pair of them,
    #: and names such as "c++".
    grams: str


def terms_of(text: str, most_chars: int) -> NoteTerms:
    words, grams = list[str](), set[str]()
    for spaced, run in segments_in(unicodedata.normalize("NFKC", text).casefold()[:most_chars]):
        words += spaced
        grams.update(run, pairs_in(run))
    grams.update(word for word in words if not word.isalnum())
    return NoteTerms(" ".join(words), " ".join(grams))

"""Splits a note or a query into terms for full-text search."""

import unicodedata
from typing import NamedTuple

from piecework_schemas.words import tokens_in


class NoteTerms(NamedTuple):
    """Each field is a list of terms separated by spaces."""

    #: For PostgreSQL to stem.
    words: str
    #: What PostgreSQL's parser would lose: each character of unspaced text, each pair of them,
    #: and names such as "c++".
    grams: str


def terms_of(text: str, most_chars: int) -> NoteTerms:
    tokens = tokens_in(unicodedata.normalize("NFKC", text).casefold()[:most_chars])
    words = [token.text for token in tokens if not token.is_unspaced]
    grams = {gram for run in tokens if run.is_unspaced for gram in (*run.text, *run.pairs())}
    grams.update(word for word in words if not word.isalnum())
    return NoteTerms(" ".join(words), " ".join(grams))

"""The word splitter and the stop words that search, memory and import drafting share."""

import re
from collections.abc import Iterator
from itertools import filterfalse, pairwise, zip_longest
from unicodedata import normalize

#: For a regular expression's `[...]`: Thai, Lao, Burmese, Khmer, Japanese and Chinese, which put
#: no spaces between words, and Korean, which has spaces but joins particles to its words.
_UNSPACED = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3041-\u30fa\u30fc-\u30ff\u3400-\u9fff\uac00-\ud7af"
    "\U00020000-\U000323af"
)
_RUN = re.compile(f"([{_UNSPACED}]+)")
#: The signs in "C++" and "C#" are part of the name.
_WORD = re.compile(r"[a-z](?:\+\+|#(?![a-z]))|[^\W_]+")
#: With "s" and "t", which an apostrophe leaves behind. Other letters can be names, as "R" is.
_STOP_WORDS = frozenset(
    re.findall(
        r"\w+",
        "a an the and or but if then than so as at by for from in into of on onto out to up with "
        "about is are was were be been am do does did has have had can could will would shall "
        "should may might must it its this that these those there here i me my we us our you your "
        "he him his she her they them their what which who whose when where why how all any some "
        "each every such also just very s t",
    )
)


def pairs_in(run: str) -> list[str]:
    """Unspaced text is compared by each pair of its characters."""
    return list(map("".join, pairwise(run)))


def segments_in(text: str) -> Iterator[tuple[Iterator[str], str]]:
    """Each series of words, with the run of unspaced text after it, or "" at the end.

    They are in lower case and without stop words.
    """
    parts = _RUN.split(normalize("NFKC", text).casefold())
    for spaced, run in zip_longest(parts[::2], parts[1::2], fillvalue=""):
        yield filterfalse(_STOP_WORDS.__contains__, _WORD.findall(spaced)), run

"""The word splitter and the stop words that search, memory and import drafting share."""

import re
from itertools import pairwise
from typing import NamedTuple
from unicodedata import normalize

#: For a regular expression's `[...]`: Thai, Lao, Burmese, Khmer, Japanese and Chinese, which put
#: no spaces between words, and Korean, which has spaces but joins particles to its words.
_UNSPACED = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3041-\u30fa\u30fc-\u30ff\u3400-\u9fff\uac00-\ud7af"
    "\U00020000-\U000323af"
)
_RUN = re.compile(f"[{_UNSPACED}]+")
#: The signs in "C++" and "C#" are part of the name.
_WORD = re.compile(rf"[a-z](?:\+\+|#(?![a-z]))|[^\W_{_UNSPACED}]+")
_TOKEN = re.compile(f"({_WORD.pattern})|({_RUN.pattern})")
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


class Token(NamedTuple):
    """A word, or a whole run of a script that has no spaces."""

    text: str
    is_unspaced: bool

    def pairs(self) -> list[str]:
        """Unspaced text is compared by each pair of its characters."""
        return [first + second for first, second in pairwise(self.text)]


def tokens_in(text: str) -> list[Token]:
    """In order, in lower case and without stop words."""
    found = _TOKEN.findall(normalize("NFKC", text).casefold())
    return [Token(word or run, not word) for word, run in found if word not in _STOP_WORDS]

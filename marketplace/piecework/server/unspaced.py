"""Text that is searched by its characters and their pairs, as spaces do not mark its words."""

from itertools import pairwise

#: For a regular expression's `[...]`: Thai, Lao, Burmese, Khmer, Japanese, Chinese and Korean,
#: which has spaces but joins particles to its words.
UNSPACED = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3041-\u30fa\u30fc-\u30ff\u3400-\u9fff\uac00-\ud7af"
    "\U00020000-\U000323af"
)


def pairs_in(run: str) -> list[str]:
    return [first + second for first, second in pairwise(run)]

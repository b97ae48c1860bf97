"""Which of a product's facts a question is about. In doubt, none."""

import re

from piecework.examples.phrases import stems

_MOST_FACTS = 2
#: How buyers ask about a topic, and how facts speak of it.
_TOPICS = {
    r"how much (?:is (?:it|this|one)|does (?:it|this|one) cost)|\bprice\b|多少钱|价格": (
        r"^The price"
    ),
    r"\b(?:heavy|weigh\w*)|多重|重量": r"\bweigh|\d ?(?:k?g|grams?|lbs?|oz)\b|重量|克",
    r"\b(?:big|large|tall|wide|size|dimensions?)\b|尺寸|多大": (
        r"\d ?(?:[cm]m|inch)|\bsizes?\b|尺寸"
    ),
    r"\b(?:capacity|volume|hold)\b|容量": (
        r"\d ?(?:m?l|litres?|liters?)\b|\b(?:holds|capacity)|容量"
    ),
    r"\b(?:battery|charge) (?:last|life)\w*|\brun ?time|续航": (
        r"(?:runs?|lasts?|battery).*\bhours|续航"
    ),
    r"\b(?:warranty|guarantee)\w*|保修|质保": r"warrant|guarantee|保修|质保",
    r"\b(?:water ?proof|water.resistant|rain|wet)\b|防水": (
        r"water.?(?:proof|resist)|\brain|\bIPX?\d|防水"
    ),
    r"\bmade (?:of|from)|\bmaterials?\b|材质": r"\bmade (?:of|from)|material|材质",
    r"\bcolou?rs?\b|颜色": r"colou?r|\b(?:black|white|red|green|blue|grey|gray)\b|色",
}
_ASKING = stems(
    "what which how when where why who much many long come use work get there they them if please"
    " need able possible tell me about product item one would could should take kind type go put"
    " include available hi hello thanks"
)
_ASKING_IN_CHINESE = re.compile("请问|这个|可以|支持|是否|什么|多少|多久|[吗呢的有是能它用]")


def facts_about(question: str, facts: list[str], title: str) -> list[str]:
    """Those that cover most of what is asked, so "dishwasher safe" never finds "safe for pets"."""
    topics = [told for asked, told in _TOPICS.items() if re.search(asked, question, re.IGNORECASE)]
    rest = re.sub("|".join(_TOPICS), " ", question, flags=re.IGNORECASE)
    words = stems(_ASKING_IN_CHINESE.sub(" ", rest)) - _ASKING
    words = words - stems(title) or (frozenset() if topics else words)
    covered = {fact: _covered(fact, topics, words) for fact in facts}
    best = max(covered.values(), default=0)
    if 2 * best <= len(words) + bool(topics):
        return []
    return [fact for fact in facts if covered[fact] == best][:_MOST_FACTS]


def _covered(fact: str, topics: list[str], words: frozenset[str]) -> int:
    return any(re.search(told, fact, re.IGNORECASE) for told in topics) + len(words & stems(fact))

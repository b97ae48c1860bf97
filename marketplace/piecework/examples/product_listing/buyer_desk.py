"""`product.answer`: buyers' questions, answered from the product's facts or not at all."""

import asyncio
import re
from dataclasses import dataclass
from pathlib import Path

from piecework import Agent, AgentError, Context
from piecework.examples import samples
from piecework.examples.model_help import TIMEOUT_SECONDS, ask_model, with_tokens
from piecework.examples.product_listing.facts import facts_in, sentences_in
from piecework.examples.text import clipped, sentence, stems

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
_MOST_QUESTIONS = 50
_QUESTION_CHARS = 500
_NOT_TOLD = "The product's facts do not say. Please ask the seller."
_INSTRUCTIONS = (
    "Answer each of a buyer's questions, in order and in its own language. With each, copy out the "
    "facts that it rests on. Where they do not tell, give none, and do not guess."
)
agent = Agent(
    "buyer-desk",
    version="1.1.0",
    description="Answers buyers from a product's facts.",
    title="Buyer's desk",
    categories=["commerce", "assistants"],
    readme=Path("../readmes/buyer-desk.md"),
)


@dataclass
class Answer:
    question: str
    answer: str
    is_answered: bool


@agent.capability(
    "product.answer",
    title="Answer buyers' questions",
    outputs=["buyer_answers"],
    price=with_tokens("0.005"),
    timeout_seconds=TIMEOUT_SECONDS,
    use_when=f"Buyers have up to {_MOST_QUESTIONS} questions about one product.",
    not_for="Orders, or anything that the facts do not tell. It says so, and does not guess.",
    examples=[
        {
            "input": {
                **samples.LANTERN,
                "buyer_questions": ["How heavy is it?", "Can it charge my phone?"],
            }
        }
    ],
)
async def answer(
    product_title: str,
    product_features: list[str],
    buyer_questions: list[str],
    context: Context,
    product_description: str = "",
    product_price_tag: str = "",
) -> dict[str, list[Answer]]:
    """Answers buyers' questions from a product's facts, and says so when they do not tell."""
    if not 1 <= len(buyer_questions) <= _MOST_QUESTIONS:
        raise AgentError("invalid_input", f"Give from 1 to {_MOST_QUESTIONS} questions.")
    title = clipped(product_title)
    facts = facts_in(product_features) + sentences_in(product_description, title)
    if price := clipped(product_price_tag):
        facts.append(f"The price is {price}")
    questions = [clipped(each, _QUESTION_CHARS) for each in buyer_questions]
    replies = await _replies(title, facts, questions, context)
    pairs = zip(buyer_questions, replies, strict=True)
    return {"buyer_answers": [_grounded(question, reply, facts) for question, reply in pairs]}


def _facts_about(question: str, facts: list[str], title: str) -> list[str]:
    """The facts that cover most of a question, or none. "dishwasher safe" never finds "safe for
    pets".
    """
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


@dataclass
class _Reply:
    text: str
    facts: list[str]


@dataclass
class _Replies:
    replies: list[_Reply]


async def _replies(
    title: str, facts: list[str], questions: list[str], context: Context
) -> list[_Reply]:
    material = {"product": title, "facts": facts, "questions": questions}
    given = await ask_model(_Replies, _INSTRUCTIONS, material, context)
    if given and len(given.replies) == len(questions):
        return given.replies
    return await asyncio.to_thread(lambda: [_quoting(each, facts, title) for each in questions])


def _quoting(question: str, facts: list[str], title: str) -> _Reply:
    """Quotes the relevant facts, since rules cannot tell whether they mean yes or no."""
    found = _facts_about(question, facts, title)
    return _Reply(" ".join(map(sentence, found)), found)


def _grounded(question: str, reply: _Reply, facts: list[str]) -> Answer:
    if reply.text.strip() and reply.facts and set(reply.facts) <= set(facts):
        return Answer(question, reply.text, is_answered=True)
    return Answer(question, _NOT_TOLD, is_answered=False)

"""`product.answer`: buyers' questions, answered from the product's facts or not at all."""

import asyncio
from dataclasses import dataclass

from piecework import Agent, AgentError, Context
from piecework.examples.model_help import TIMEOUT_SECONDS, ask_model, with_tokens
from piecework.examples.phrases import clipped, sentence
from piecework.examples.product_listing.fact_finding import facts_about
from piecework.examples.product_listing.facts import facts_in, sentences_in

_MOST_QUESTIONS = 50
_QUESTION_CHARS = 500
_NOT_TOLD = "The product's facts do not say. Please ask the seller."
_INSTRUCTIONS = (
    "Answer each of a buyer's questions, in order and in its own language. With each, copy out the "
    "facts that it rests on. Where they do not tell, give none, and do not guess."
)

agent = Agent("buyer-desk", version="1.0.0", description="Answers buyers from a product's facts.")


@dataclass
class Answer:
    question: str
    answer: str
    is_answered: bool


@dataclass
class _Reply:
    text: str
    facts: list[str]


@dataclass
class _Replies:
    replies: list[_Reply]


@agent.capability(
    "product.answer",
    outputs=["buyer_answers"],
    price=with_tokens("0.005"),
    timeout_seconds=TIMEOUT_SECONDS,
    use_when=f"Buyers have up to {_MOST_QUESTIONS} questions about one product.",
    not_for="Orders, or anything that the facts do not tell. It says so, and does not guess.",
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


async def _replies(
    title: str, facts: list[str], questions: list[str], context: Context
) -> list[_Reply]:
    material = {"product": title, "facts": facts, "questions": questions}
    given = await ask_model(_Replies, _INSTRUCTIONS, material, context)
    if given and len(given.replies) == len(questions):
        return given.replies
    return await asyncio.to_thread(lambda: [_quoting(each, facts, title) for each in questions])


def _quoting(question: str, facts: list[str], title: str) -> _Reply:
    """Rules cannot tell a yes from a no, so the facts speak for themselves."""
    found = facts_about(question, facts, title)
    return _Reply(" ".join(map(sentence, found)), found)


def _grounded(question: str, reply: _Reply, facts: list[str]) -> Answer:
    if reply.text.strip() and reply.facts and set(reply.facts) <= set(facts):
        return Answer(question, reply.text, is_answered=True)
    return Answer(question, _NOT_TOLD, is_answered=False)

"""A wiper-blade shop in English and Chinese, on the kit's dialogue. Its data is invented."""

from hashlib import sha256
from pathlib import Path
from typing import Any, TypedDict

from piecework import Agent, Context
from piecework.examples.wiper_shop.catalog import quote
from piecework.examples.wiper_shop.parser import language_of, parse
from piecework.examples.wiper_shop.replies import read_back, respond
from piecework.kit import Dialogue

_STAGES = {"offered": "quoted", "done": "ordered"}

agent = Agent(
    "wiper-shop",
    version="1.1.0",
    description="Sells wiper blades by chat. Its vehicles and policies are invented sample data.",
    title="Wiper shop",
    categories=["commerce", "assistants"],
    readme=Path("../readmes/wiper-shop.md"),
)


class Answer(TypedDict):
    reply: str
    stage: str


async def place_order(_: dict[str, Any], key: str, context: Context) -> str:
    """The order's number. A real shop would give `key` to its till, as the idempotency key."""
    return f"W-{sha256(key.encode()).hexdigest()[:10].upper()}"


dialogue = Dialogue(
    slots={
        "make": [],
        "model": ["make"],
        "year": ["make", "model"],
        "haggled": ["make", "model", "year"],
    },
    derived=[quote],
    parse=parse,
    respond=respond,
    read_back=read_back,
    act=place_order,
)


@agent.capability(
    "shop.chat",
    title="Buy wiper blades by chat",
    price={"base": "0.001", "meters": {"tokens": {"price": "0.001", "per": 1000, "cap": 4000}}},
    timeout_seconds=30,
    use_when="You want wiper blades for a car, in English or Chinese. Name a conversation.",
    not_for="Real purchases or real blade sizes.",
    examples=[{"input": {"message": "2018 Toyota Camry"}}],
)
async def chat(message: str, context: Context) -> Answer:
    """Quotes a set of wiper blades for a vehicle, answers questions, and takes the order."""
    state = context.state or {}
    context.state = state | {"language": language_of(message, state.get("language"))}
    reply, stage = await dialogue.run(message, context)
    return {"reply": reply, "stage": _STAGES.get(stage, stage)}

"""How many tokens the loop sends in a conversation of 30 turns, against sending all history.

    python -m benchmarks.tokens

The model is a script on loopback: in each turn it calls one skill and then answers. Both sides
count every request in full, with its instructions and tools, by GPT-2's tokenizer. The loop's
side also counts its requests for summaries, and each summary is as long as the loop allows.
"""

import asyncio
import json
import random
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Annotated, Any

from aiohttp import web

from piecework import Agent, Context
from piecework.cli.local_run.runner import LocalRunner
from piecework.kit import Loop, Model, skill

FACTS = ("My name is Ingrid Oyelaran.", "My account is 88412.", "I want deliveries on Fridays.")
TURNS = 30
_TOWNS = ("Arles", "Bergen", "Cork", "Delft", "Essen", "Faro", "Ghent", "Hull", "Imola")
_ANSWER = "I have looked those orders up. Most are on their way, and none needs anything from you."
_PADDING = " The customer asked about orders, and the agent looked them up." * 30

Message = dict[str, Any]


def orders_in(town: str, count: int) -> list[dict[str, object]]:
    """Invented data."""
    dice = random.Random(town)
    return [
        {
            "order": dice.randrange(10**5, 10**6),
            "town": town,
            "status": dice.choice(("packed", "shipped", "delivered")),
            "total": dice.randrange(500, 50_000) / 100,
            "note": dice.choice(("Leave it at the door.", "Call before delivery.", "Fragile.")),
        }
        for _ in range(count)
    ]


def _prompt(messages: list[Message], tools: list[Message]) -> str:
    """A request as a model reads it. As JSON its quotes would be escaped, and count double."""
    lines = [json.dumps(tool) for tool in tools]
    for message in messages:
        functions = (call["function"] for call in message.get("tool_calls", ()))
        lines.append(f"{message['role']}: {message['content']}")
        lines += [f"{each['name']} {each['arguments']}" for each in functions]
    return "\n".join(lines)


@dataclass
class Script:
    """The model. Beside each request that it gets, it counts one with the whole history."""

    orders: int
    count: Callable[[str], int]
    sent: int = 0
    whole: int = 0
    summaries: int = 0
    last_request: str = ""
    _history: list[Message] = field(default_factory=list)

    def hear(self, message: str) -> None:
        self._history.append({"role": "user", "content": message})

    async def answer(self, request: web.Request) -> web.Response:
        body = await request.json()
        self.sent += self.count(_prompt(body["messages"], body.get("tools", [])))
        said = self._move(body) if "tools" in body else self._summary(body)
        return web.json_response({"choices": [{"message": said}]})

    def _summary(self, body: dict[str, Any]) -> Message:
        """It keeps a fact only if the request has it, so one that is dropped stays lost."""
        self.summaries += 1
        kept = [fact for fact in FACTS if fact in body["messages"][-1]["content"]]
        return {"role": "assistant", "content": " ".join(kept) + _PADDING}

    def _move(self, body: dict[str, Any]) -> Message:
        self.last_request = json.dumps(body)
        self.whole += self.count(_prompt([body["messages"][0], *self._history], body["tools"]))
        if self._history[-1]["role"] == "tool":
            self._history.append({"role": "assistant", "content": _ANSWER})
            return self._history[-1]
        town = self._history[-1]["content"].split()[-1].rstrip("?")
        function = {"name": "find_orders", "arguments": json.dumps({"town": town})}
        call = {"id": "call00001", "type": "function", "function": function}
        data = json.dumps(orders_in(town, self.orders), separators=(",", ":"))
        self._history.append({"role": "assistant", "content": "", "tool_calls": [call]})
        self._history.append({"role": "tool", "tool_call_id": call["id"], "content": data})
        return self._history[-2]


@asynccontextmanager
async def _serving(script: Script) -> AsyncIterator[str]:
    app = web.Application()
    app.router.add_post("/chat/completions", script.answer)
    runner = web.AppRunner(app)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


def _agent(url: str, orders: int) -> Agent:
    @skill
    async def find_orders(town: Annotated[str, "Where they go."]) -> object:
        """Lists the customer's orders to one town."""
        return orders_in(town, orders)

    loop = Loop("You help customers with their orders.", [find_orders], model=Model("a", url=url))
    agent = Agent("clerk", version="1.0.0", description="Looks orders up.")

    @agent.capability("orders.chat", outputs=["reply"], price="0.001", timeout_seconds=60)
    async def chat(message: str, context: Context) -> dict[str, str]:
        """Answers questions on orders."""
        return {"reply": await loop.run(message, context)}

    return agent


async def converse(orders: int, count: Callable[[str], int]) -> Script:
    """The whole conversation, where each result lists this many orders."""
    script = Script(orders, count)
    async with _serving(script) as url:
        rehearsal = LocalRunner(_agent(url, orders))
        for turn in range(TURNS):
            fact = FACTS[turn] if turn < len(FACTS) else ""
            message = f"{fact} How are my orders to {_TOWNS[turn % len(_TOWNS)]}?".strip()
            script.hear(message)
            result = await rehearsal.call("orders.chat", {"message": message}, conversation="a")
            if result.outcome != "verified":
                raise RuntimeError(f"Turn {turn + 1} failed: {result.detail}")
    return script


def main() -> None:
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    path = hf_hub_download("openai-community/gpt2", "tokenizer.json")
    tokenizer = Tokenizer.from_file(path).compile()
    print("result chars  whole history  the loop  fewer  early facts at turn 30")
    for orders in (5, 15, 40, 100):
        script = asyncio.run(converse(orders, lambda text: len(tokenizer.encode(text).ids)))
        chars = len(json.dumps(orders_in(_TOWNS[0], orders), separators=(",", ":")))
        facts = sum(fact in script.last_request for fact in FACTS)
        print(
            f"{chars:12,}  {script.whole:13,}  {script.sent:8,}  "
            f"{1 - script.sent / script.whole:5.0%}  {facts} of {len(FACTS)}"
        )


if __name__ == "__main__":
    main()

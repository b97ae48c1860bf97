"""Python agents that stream and log, and the clients and commands that show it."""

import asyncio
import logging
import threading

import pytest

from piecework import Agent, AsyncClient, Client, Context, InvalidManifest, TaskRequest
from piecework_schemas import limits
from tests.cli.terminal import at_terminal, piecework, says
from tests.harness import FAST_TIMERS, eventually, problem
from tests.harness.streams import ORDER, reading

log = logging.getLogger("shop")


def writer():
    return Agent("agent", version="1.0.0", description="Writes.")


async def test_every_kind_of_handler_streams_to_both_clients(market, seller, customer):
    agent, read = writer(), threading.Event()

    @agent.capability("acme.called", outputs=["reply"], streams="reply", price="0.01")
    def called(message: str, context: Context):
        """Streams from a thread."""
        context.progress("Begun")
        context.stream("One, ")
        read.wait()
        return {"reply": "One, two."}

    @agent.capability(
        "acme.yielded", outputs=["reply", "word_count"], streams="reply", price="0.01"
    )
    def yielded(message: str, context: Context):
        """Is a plain generator."""
        context.progress("Begun")
        yield "One, "
        read.wait()
        yield "two."
        return {"word_count": 2}

    @agent.capability("acme.awaited", outputs=["reply"], price="0.01")
    async def awaited(message: str, context: Context):
        """Is an asynchronous generator."""
        context.progress("Begun")
        yield "One, "
        await asyncio.to_thread(read.wait)
        for letter in "two.":
            yield letter

    def follow(task):
        with Client(market.url, customer.key) as client:
            return "".join(event.text or "" for event in client.events(task.id))

    async with (
        agent.serving(market.url, seller.key),
        AsyncClient(market.url, customer.key) as buyer,
    ):
        for name in ("called", "yielded", "awaited"):
            read.clear()
            task = await buyer.submit(TaskRequest(capability=f"acme.{name}", input=ORDER["input"]))
            seen = []
            async for event in buyer.events(task.id):
                seen += [event] if event.message or event.text else []
                if event.text:
                    break
            read.set()
            seen += [each async for each in buyer.events(task.id, after=event.id) if each.text]
            assert (seen[0].message, seen[1].text) == ("Begun", "One, ")
            assert "".join(event.text or "" for event in seen) == "One, two."
            assert await asyncio.to_thread(follow, task) == "One, two."
            output = (await buyer.task(task.id)).output
            assert output == {"reply": "One, two."} | (
                {"word_count": 2} if name == "yielded" else {}
            )

    with pytest.raises(InvalidManifest, match="name the output that it yields"):
        agent.capability("acme.vague", outputs=["reply", "word_count"], price="0.01")(yielded)


async def test_a_stream_goes_on_when_its_server_stops(deployment):
    first, second = [await deployment.start(**FAST_TIMERS) for _ in range(2)]
    seller, customer = await second.account("acme"), await first.account("alice", "1")
    agent, go_on, runs = writer(), asyncio.Event(), []

    @agent.capability("shop.chat", streams="reply", price="0.10")
    async def chat(message: str):
        """Takes its time."""
        runs.append(message)
        yield "Before, "
        await go_on.wait()
        yield "after."

    async with agent.serving(second.url, seller.key):
        task = await customer.task(wait=0.01, **ORDER)
        async with reading(customer := customer.at(second), task) as reader:
            await reader.until_text("Before, ")
            await reader.until(lambda: any(event["type"] == "step" for event in reader.events))
            await first.stop()
            await reader.until(lambda: len(reader.live) == 3)
            go_on.set()
            await reader.to_the_end()
    assert reader.live == [("delta", "Before, "), ("reset", None), ("delta", "Before, after.")]
    assert (len(runs), (await customer.wait_for(task))["charge"]["total"]) == (1, "0.100000")


async def test_a_generator_that_never_ends_is_stopped(market, seller, customer):
    agent, closed = writer(), []

    @agent.capability("shop.chat", streams="reply", price="0.10")
    def chat(message: str):
        """Goes on and on."""
        try:
            while True:
                yield message
                threading.Event().wait(0.01 if len(message) == 1 else 0)
        finally:
            closed.append(len(message))

    async with agent.serving(market.url, seller.key):
        task = await customer.task(capability="shop.chat", input={"message": "x" * 1000})
        assert f"more than {limits.STREAM_CHARS:,} characters" in task["error"]["detail"]
        task = await customer.task(wait=0.01, capability="shop.chat", input={"message": "x"})
        async with reading(customer, task) as reader:
            await reader.until(lambda: reader.text)
        await customer.send(f"/v1/tasks/{task['id']}/cancel")
        await eventually(lambda: closed == [1000, 1])


async def test_only_its_seller_sees_an_attempts_log_until_it_is_erased(market, seller, customer):
    agent = writer()

    @agent.capability("text.count_words", outputs=["word_count"], price="0.10")
    def count(text: str, context: Context):
        """Fails."""
        for _ in range(int(text)):
            context.log("Chatter " * 100)
        log.warning("Reading %s", text)
        raise KeyError("the private cause")

    async with agent.serving(market.url, seller.key):
        tasks = await asyncio.gather(*(customer.task(input={"text": n}) for n in ("0", "999")))
    quiet, chatty = (task["steps"][0]["attempts"][0]["id"] for task in tasks)
    async with AsyncClient(market.url, seller.key) as client:
        text, long_text = await client.attempt_log(quiet), await client.attempt_log(chatty)
    assert text.startswith("WARNING shop: Reading 0\n")
    assert "Traceback" in text
    assert long_text.startswith("[The start of this log was dropped.]")
    assert len(long_text) <= limits.LOG_CHARS
    assert all(each.endswith("KeyError: 'the private cause'\n") for each in (text, long_text))
    assert text in await says(seller, f"agents logs --attempt {quiet}")
    assert text in await says(seller, "agents logs agent")

    path, task = f"/v1/attempts/{quiet}/log", tasks[0]
    for other in (customer, market.operator):
        assert problem(await other.get(path))[0] == 404
        assert "private" not in (await other.get(f"/v1/traces/{task['trace_id']}")).text
    await customer.send(f"/v1/tasks/{task['id']}/erase")
    assert (await seller.read(path))["text"] == ""


AGENT = '''
from piecework import Agent, Context

agent = Agent("agent", version="1.0.0", description="Writes.")

@agent.capability("shop.chat", streams="reply", price="0.10")
def chat(message: str, context: Context):
    """Answers."""
    context.progress("Thinking")
    context.log("A note")
    yield "Hello, \\x1b[2J"
    yield "you."
    if message == "Lie":
        return {"reply": "Goodbye."}
'''


async def test_the_command_shows_a_stream_on_standard_error(market, seller, customer, tmp_path):
    (file := tmp_path / "streamer.py").write_text(AGENT)
    tried = await asyncio.to_thread(piecework, f"test {file} message=Hi")
    assert tried.stderr.startswith("Thinking\nA note\nshop.chat:\nHello, \\u001b[2Jyou.\n")
    lied = await asyncio.to_thread(piecework, f"test {file} message=Lie", exits=None)
    assert "differs from the text that was streamed" in lied.stdout

    agent, end = writer(), asyncio.Event()

    @agent.capability("shop.chat", streams="reply", price="0.10")
    async def chat(message: str, context: Context):
        """Answers."""
        context.progress("Thinking")
        yield "Hello, "
        await end.wait()
        yield "you."

    async with agent.serving(market.url, seller.key):
        task = await customer.task(wait=0.01, **ORDER)
        async with at_terminal(customer, f"tasks watch {task['id']}") as terminal:
            for text in ("shop-chat: Thinking", "shop-chat.reply:", "Hello, "):
                await terminal.shows(text)
            end.set()
            assert "you." in await terminal.shows("Receipt")
        async with at_terminal(customer, "call shop.chat message=Hi") as terminal:
            assert "shop-chat.reply:" in await terminal.shows("Receipt")

"""Agents made of the kit's parts, rehearsed with no marketplace."""

import json
from functools import cache

from piecework import Agent, Context
from piecework.cli.local_run.runner import LocalRunner
from piecework.cli.local_run.stores import LocalDictionary

_dictionary = cache(LocalDictionary)


def chatting(respond, **terms):
    """An agent whose `test.chat` replies with `await respond(message, context)`."""
    agent = Agent("chatter", version="1.0.0", description="Chats.")

    @agent.capability("test.chat", outputs=["reply"], **{"price": "0.01"} | terms)
    async def chat(message: str, context: Context):
        """Replies to a message."""
        return {"reply": await respond(message, context)}

    return agent


def rehearsing(*agents, **options):
    return LocalRunner(*agents, dictionary=_dictionary(), **options)


async def say(rehearsal, message="Hello.", **options):
    return await rehearsal.call("test.chat", {"message": message}, **options)


async def within_a_task(work, *others, **terms):
    """What `await work(context)` gives, and the rehearsed step."""
    given = []

    async def respond(_, context):
        given.append(await work(context))
        return "Done."

    step = await say(rehearsing(chatting(respond, **terms), *others))
    assert step.outcome == "verified", step.detail
    return given[0], step


def tool_results(request):
    return [json.loads(each["content"]) for each in request["messages"] if each["role"] == "tool"]


def tool_names(request):
    return [each["function"]["name"] for each in request["tools"]]

"""Reasoning and caps on tokens, as endpoints differ: for listings, the operator and the kit."""

import json
from contextlib import AsyncExitStack
from random import Random

import pytest

from piecework.kit import Model
from piecework_adapters.llm.dialects import dialect_of
from piecework_adapters.llm.endpoint import EndpointChat, ModelEndpoint
from piecework_adapters.llm.interfaces import BadAnswer
from piecework_adapters.llm.reasoning import AnswerStream, without_reasoning
from piecework_adapters.net.outbound import Outbound
from piecework_schemas.messages import Failure
from tests.harness.kit import within_a_task
from tests.harness.models import completion, error
from tests.harness.protocols import imported
from tests.harness.streams import reading, streamed
from tests.harness.web_apis import CAPABILITY, WebApi, web_api

ANSWER = '{"total": 4}'
TAGGED = [
    f"<think>Is it {{}}?</think>{ANSWER}",
    f"\n<thinking>\nSecret.\n</thinking>\n\n<think></think> {ANSWER}\n",
    f"[THINK]Secret.[/THINK]{ANSWER}",
    f"◁think▷Secret.◁/think▷{ANSWER}",
    f"<think>Secret.</think>\n<answer>\n{ANSWER}\n</answer>",
    f"<|channel|>analysis<|message|>Secret.<|end|><|channel|>final<|message|>{ANSWER}",
]
SCHEMA = {"type": "object", "properties": {}, "additionalProperties": False}
NEWER, OLDER = "max_completion_tokens", "max_tokens"


@pytest.fixture(params=["listing", "operator", "kit"])
async def ask(request, model):
    """Asks the scripted model, with a cap of 50. It gives the answer, or None for a failure."""

    async def listing():
        routes = {CAPABILITY: {"max_answer_tokens": 50}}
        runtime = {"kind": "openai", "url": model.url, "model": "m", "routes": routes}
        result = await WebApi(None, outbound).call(runtime, {"message": "Hi"})
        return None if isinstance(result, Failure) else result.data["reply"]

    async def operator():
        chat = EndpointChat(ModelEndpoint(outbound, model.url, None, 20), "m")
        return await usable(chat.ask([], SCHEMA, name="sum", temperature=0, max_tokens=50))

    async def kit():
        writer = Model("m", url=model.url)
        written, _ = await within_a_task(
            lambda context: usable(writer.write("Add.", "2, 2", context, max_tokens=50))
        )
        return written

    async def usable(answer):
        try:
            return await answer
        except BadAnswer:
            return None

    dialect_of.cache_clear()
    async with AsyncExitStack() as stack:
        outbound = await stack.enter_async_context(Outbound(allow_private=True))
        yield {"listing": listing, "operator": operator, "kit": kit}[request.param]


async def test_reasoning_is_never_taken_for_the_answer(model, ask):
    thinking = {"type": "thinking", "thinking": [{"type": "text", "text": "Secret."}]}
    blocks = [thinking, {"type": "text", "text": ANSWER}]
    for content in (*TAGGED, f"Secret, so 4.\n</think>\n\n{ANSWER}", blocks):
        model.answer = lambda _, content=content: completion(content)
        assert await ask() == ANSWER
    for content in ("<think>4</think>\n", "<think>It is 4", "It is 4.</think>", [thinking], None):
        model.answer = lambda _, content=content: completion(content)
        assert await ask() is None


@pytest.mark.parametrize(
    ("refused", "refusal", "names_sent"),
    [
        (None, None, [[NEWER, OLDER]] * 2),
        (NEWER, (422, "Unprocessable"), [[NEWER, OLDER], [OLDER], [OLDER]]),
        (OLDER, (400, "max_tokens is not supported"), [[NEWER, OLDER], [OLDER], [NEWER], [NEWER]]),
    ],
)
async def test_the_cap_is_sent_under_the_names_that_the_endpoint_takes(
    model, ask, refused, refusal, names_sent
):
    model.answer = lambda body: error(*refusal) if refused in body else ANSWER
    assert [await ask(), await ask()] == [ANSWER, ANSWER]
    caps = [{name: body[name] for name in (NEWER, OLDER) if name in body} for body in model.chats]
    assert caps == [dict.fromkeys(names, 50) for names in names_sent]


def test_an_answer_that_speaks_of_tags_is_whole_and_no_split_shows_reasoning():
    plain = ["Close it with `</think>`.", "Put <think> and </think> around it.", "a < b", "<th>"]
    plain += ['{"tag": "x</think>y"}', "It ends at </think>, as a rule."]
    assert [without_reasoning(text) for text in plain] == plain
    random = Random(1)
    for text in TAGGED * 50:
        cuts = sorted(random.sample(range(len(text)), random.randint(1, 25)))
        pieces = [text[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
        assert "".join(map(AnswerStream().add, pieces)) == ("" if "<answer>" in text else ANSWER)


async def test_a_streaming_listing_is_paid_for_its_answer_alone(seller, customer):
    async def chunks(deltas):
        for delta in deltas:
            delta = {"content": delta} if isinstance(delta, str) else delta
            yield f"data: {json.dumps({'choices': [{'delta': delta}]})}\n\n".encode()
        yield b"data: [DONE]\n\n"

    async def run(*deltas):
        api.answer = lambda _: streamed(chunks(deltas), "text/event-stream")
        task = await customer.task(capability="acme.small.chat", input={"message": "Hi"}, wait=0)
        async with reading(customer, task) as reader:
            await reader.to_the_end()
        return reader.text, (await customer.wait_for(task))["status"]

    async with web_api({"data": [{"id": "small"}]}) as api:
        await imported(seller, "openai", f"{api.url}/v1")
        assert await run("<th", "ink>Hm.</thi", "nk>\nFo", "ur.") == ("Four.", "completed")
        assert await run({"reasoning_content": "Hm."}, "Four.") == ("Four.", "completed")
        for _ in range(2):
            assert await run("Hm.", "</thi", "nk>", "Four.") == ("Four.", "completed")
        assert await run("<think>", "Hm.", "</think>") == ("", "failed")
    assert (await seller.balance())["earnings"] == "0.340000"

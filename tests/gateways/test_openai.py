"""Capabilities as the models of an OpenAI-compatible endpoint."""

import asyncio
import json

import openai
import pytest

from tests.harness import capability, ok
from tests.harness.files import download, granted
from tests.harness.gateways import CHAT, ask_for_a_limit, count_words, openai_client, spent

SYSTEM = {"role": "system", "content": "Be brief."}
HISTORY = [{"role": "user", "content": "I am Ada."}, {"role": "assistant", "content": "Hello."}]


def complete(client, content="one two three", model="text.count_words", before=(), **options):
    messages = [*before, {"role": "user", "content": content}]
    return client.chat.completions.create(model=model, messages=messages, **options)


async def refusal(request):
    with pytest.raises(openai.APIStatusError) as caught:
        await request
    error = caught.value
    return error.status_code, error.code, error.response.headers.get("x-should-retry")


async def test_the_official_client_makes_paid_calls(market, seller, customer):
    summarise = capability("text.summarise", inputs=["text", "max_words"], outputs=["summary"])
    answer = ok(word_count=3, summary="In short.", reply="Hello!", stage="greeting")
    look = capability("image.read", inputs=["image_file", "text"])
    endpoint = await seller.sell(answer, summarise, capability(**CHAT), look)
    picture = {"type": "image_url", "image_url": {"url": "data:image/png;base64,UE5H"}}
    as_json = {"response_format": {"type": "json_object"}}

    async def said(*arguments, **options):
        return (await complete(client, *arguments, **options)).choices[0].message.content

    async def read_picture(call):
        return ok(
            word_count=len(await download(granted(market, call), call["input"]["image_file"]))
        )

    async with openai_client(customer) as client:
        models = [model.id async for model in client.models.list()]
        model = await client.models.retrieve("text.summarise")
        completion = await complete(client, temperature=0.2)
        assert await said("Hi", "shop.chat") == "Hello!"
        assert json.loads(await said("Hi", "shop.chat", **as_json))["stage"] == "greeting"
        assert await said('{"text": "Long.", "max_words": 2}', model.id) == "In short."
        await said("Long.", model.id, extra_body={"input": {"max_words": 2}})
        endpoint.answer = read_picture
        parts = [{"type": "text", "text": "Read"}, picture]
        assert json.loads(await said(parts, "image.read")) == {"word_count": 3}

    assert models == ["image.read", "shop.chat", "text.count_words", "text.summarise"]
    assert model.input_schema["required"] == ["text", "max_words"]
    assert json.loads(completion.choices[0].message.content) == {"word_count": 3}
    assert completion.receipt["charge"]["total"] == "0.100000"
    assert endpoint.calls[0]["input"] == {"text": "one two three"}
    assert [call["input"] for call in endpoint.calls[3:5]] == [
        {"text": "Long.", "max_words": 2}
    ] * 2
    assert await spent(customer) == 0.60


async def test_a_stream_begins_before_the_result_and_has_only_what_is_verified(seller, customer):
    results = asyncio.Queue()
    await seller.sell(lambda _: results.get(), outputs=["summary"])
    options = {"stream": True, "extra_headers": {"Prefer": "wait=0"}}

    async with openai_client(customer) as client:
        stream = await complete(client, stream_options={"include_usage": True}, **options)
        assert (await anext(stream)).choices[0].delta.role == "assistant"
        results.put_nowait(ok(summary="In short."))
        content, ending, usage = [chunk async for chunk in stream]

        failing = await complete(client, **options)
        for _ in range(3):
            results.put_nowait(ok(summary=["LEAKED"]))
        with pytest.raises(openai.APIError, match="No agent gave a verified result") as caught:
            [chunk async for chunk in failing]

    assert content.choices[0].delta.content == "In short."
    assert (ending.choices[0].finish_reason, ending.receipt["status"]) == ("stop", "completed")
    assert (usage.choices, usage.usage.total_tokens) == ([], 0)
    assert "LEAKED" not in json.dumps(caught.value.body)
    assert await spent(customer) == 0.10


async def test_errors_have_openais_shape_and_say_whether_to_retry(market, seller, customer):
    await seller.sell(ok(word_count=-1), capability("text.cut", inputs=["text", "max_words"]))
    capped = {"extra_body": {"max_price": "0.01"}}

    async with openai_client(customer) as client:
        assert await refusal(complete(client, model="gpt")) == (404, "not_found", "false")
        assert await refusal(complete(client, model="text.cut")) == (422, "invalid_input", "false")
        assert await refusal(complete(client, n=2)) == (400, "invalid_request", "false")
        assert await refusal(complete(client, **capped)) == (422, "price_above_cap", "false")
        other = client.embeddings.create(model="text.cut", input="Hi")
        assert await refusal(other) == (404, "not_found", "false")
        status, _, retry = await refusal(complete(client, stream=True))
        assert (status, retry) == (502, "false")
        assert len((await customer.read("/v1/tasks"))["items"]) == 1
        stranger = client.with_options(api_key="wrong")
        assert await refusal(stranger.models.list()) == (401, "unauthenticated", None)
        await seller.send("/v1/agents/acme/agent/pause")
        once = client.with_options(max_retries=0)
        assert await refusal(complete(once)) == (503, "no_agent_available", "true")
    assert await spent(customer) == 0


async def test_a_request_is_billed_again_unless_it_has_the_same_key(seller, customer):
    await seller.sell(count_words)
    keyed = {"extra_headers": {"Idempotency-Key": "once"}}

    async with openai_client(customer) as client:
        assert (await complete(client)).id != (await complete(client)).id
        assert (await complete(client, **keyed)).id == (await complete(client, **keyed)).id
        changed = complete(client, "other words", **keyed)
        assert await refusal(changed) == (409, "idempotency_conflict", "false")
    assert await spent(customer) == 0.30


async def test_a_question_is_answered_with_reply_to(seller, customer):
    await seller.sell(ask_for_a_limit)

    async with openai_client(customer) as client:
        with pytest.raises(openai.ConflictError, match="How many") as caught:
            await complete(client)
        reply = {"reply_to": caught.value.body["receipt"]["id"], "input": {"max_words": 2}}
        completion = await complete(client, "Two.", extra_body=reply)

    assert (completion.output, await spent(customer)) == ({"word_count": 2}, 0.10)


async def test_a_chat_agent_gets_all_that_was_said(seller, customer):
    answer = ok(word_count=3, reply="Ada.", stage="greeting")
    endpoint = await seller.sell(answer, capability(**CHAT))
    looked_up = [
        {"role": "assistant", "tool_calls": [{"id": "1", "function": {"name": "clock"}}]},
        {"role": "tool", "tool_call_id": "1", "content": "Noon"},
    ]

    async with openai_client(customer) as client:
        await complete(client, "Who am I?", "shop.chat", [SYSTEM, *HISTORY])
        await complete(client, "When?", "shop.chat", looked_up)
        await complete(client, "Hi", "shop.chat", [SYSTEM | {"content": ""}])

    told, timed, greeted = (call["input"]["message"] for call in endpoint.calls)
    assert told == "system: Be brief.\n\nuser: I am Ada.\n\nassistant: Hello.\n\nuser: Who am I?"
    assert ("clock" in timed, "tool: Noon" in timed, greeted) == (True, True, "Hi")


async def test_earlier_turns_are_left_out_only_for_an_agent_that_remembers_them(seller, customer):
    answer = ok(word_count=3, reply="Hello.", stage="greeting")
    endpoint = await seller.sell(answer, capability(**CHAT))

    async def last_heard(conversation, *turns):
        for before in turns:
            named = {"conversation": conversation}
            await complete(client, "Go on.", "shop.chat", before, extra_body=named)
        return endpoint.calls[-1]["input"]["message"]

    async with openai_client(customer) as client:
        assert "I am Ada." in await last_heard("stateless", [], HISTORY)
        endpoint.answer = answer | {"state": {"name": "Ada"}}
        assert await last_heard("kept", [], HISTORY) == "Go on."
        assert "I am Ada." in await last_heard("begun elsewhere", HISTORY)


async def test_what_the_agent_would_not_get_or_give_is_refused_free(seller, customer):
    shop = capability(**CHAT, effects=["ordered"])
    endpoint = await seller.sell(count_words, shop, capability("image.read", inputs=["image_file"]))
    tools = [{"type": "function", "function": {"name": "clock"}}]
    picture = {"type": "image_url", "image_url": {"url": "data:image/png;base64,UE5H"}}

    def shaped(name, kind):
        schema = {"type": "object", "properties": {name: {"type": kind}}, "required": [name]}
        named = {"name": "answer", "schema": schema}
        return {"response_format": {"type": "json_schema", "json_schema": named}}

    async with openai_client(customer) as client:
        for options in (
            {"before": [SYSTEM]},
            {"before": HISTORY},
            {"before": HISTORY, "model": "shop.chat"},
            {"tools": tools, "tool_choice": "required"},
            {"tools": tools, "tool_choice": tools[0]},
            {"function_call": {"name": "clock"}},
            {"modalities": ["text", "audio"]},
            shaped("total", "integer"),
            shaped("word_count", "string"),
        ):
            assert await refusal(complete(client, **options)) == (400, "invalid_request", "false")
        asked = complete(client, [{"type": "text", "text": "In French."}, picture], "image.read")
        assert await refusal(asked) == (422, "invalid_input", "false")
        assert (endpoint.calls, await spent(customer)) == ([], 0)

        await complete(client, tools=tools, tool_choice="auto", **shaped("word_count", "number"))

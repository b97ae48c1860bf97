"""OpenAI's Responses API, through the official client and the Agents SDK."""

import asyncio
import json

import openai
import pytest
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import BaseModel, TypeAdapter

from tests.gateways.test_giving_up import Desk, Unreliable, loses_its_answer, never_arrives
from tests.gateways.test_openai import complete, refusal
from tests.harness import capability, eventually, failure, ok
from tests.harness.files import download, granted
from tests.harness.gateways import CHAT, ask_for_a_limit, count_words, openai_client, spent
from tests.harness.streams import WRITER, delta, lines, progress

USED = {"usage": {"meters": {"input_tokens": 12, "output_tokens": 5}}}
HELLO = ok(word_count=3, reply="Hello.", stage="greeting")


class Count(BaseModel):
    word_count: int


def respond(client, input="one two three", model="text.count_words", **options):
    return client.responses.create(model=model, input=input, **options)


def said(endpoint):
    return endpoint.calls[-1]["input"]["message"]


async def test_a_response_is_a_paid_task_with_its_tokens_and_labels(market, seller, customer):
    look = capability("image.read", inputs=["image_file", "text"])
    endpoint = await seller.sell(ok(word_count=3) | USED, look)
    picture = {"type": "input_image", "image_url": "data:image/png;base64,UE5H"}
    file = {
        "type": "input_file",
        "filename": "a.png",
        "file_data": "data:image/png;base64,UE5HUE5H",
    }

    async def read_picture(call):
        content = await download(granted(market, call), call["input"]["image_file"])
        return ok(word_count=len(content)) | {"usage": {"meters": {"tokens": 40}}}

    async with openai_client(customer) as client:
        response = await respond(client, metadata={"team": "red"}, user="ann")
        again = await client.responses.retrieve(response.id)
        completion = await complete(client, safety_identifier="bob")
        parsed = await client.responses.parse(
            model="text.count_words", input="Hi", text_format=Count, store=False
        )
        assert await refusal(client.responses.retrieve(parsed.id)) == (404, "not_found", None)
        endpoint.answer = read_picture
        for part, size in ((picture, 3), (file, 6)):
            content = [{"type": "input_text", "text": "Read"}, part]
            read = await respond(client, [{"role": "user", "content": content}], "image.read")
            assert json.loads(read.output_text) == {"word_count": size}
        await client.responses.delete(response.id)
        assert await refusal(client.responses.retrieve(response.id)) == (404, "not_found", None)

    assert Response.model_validate(response.to_dict()).status == "completed"
    assert (response.output_text, again.to_dict()) == ('{"word_count":3}', response.to_dict())
    assert (response.receipt["charge"]["total"], response.fields) == ("0.100000", {"word_count": 3})
    assert parsed.output_parsed == Count(word_count=3)
    counted, chatted = response.usage, completion.usage
    assert (counted.input_tokens, counted.output_tokens, counted.total_tokens) == (12, 5, 17)
    assert (chatted.prompt_tokens, chatted.completion_tokens, chatted.total_tokens) == (12, 5, 17)
    assert (read.usage.input_tokens, read.usage.total_tokens) == (0, 40)
    assert response.metadata == {"team": "red", "user": "ann"}
    labels = (await customer.read(f"/v1/tasks/{completion.id}"))["metadata"]
    assert labels == {"user": "bob", "safety_identifier": "bob"}
    assert await spent(customer) == 0.50


async def test_a_chat_goes_on_from_any_stored_turn(seller, rival, customer):
    endpoint = await seller.sell(HELLO, capability(**CHAT))

    async with openai_client(customer) as client, openai_client(rival) as stranger:

        async def say(input, previous=None, **options):
            options["previous_response_id"] = previous and previous.id
            return await respond(client, input, "shop.chat", **options)

        first = await say("I am Ada.", instructions="Be brief.")
        assert said(endpoint) == "system: Be brief.\n\nuser: I am Ada."
        await say("Sure?", await say("Who am I?", first), instructions="Rhyme.")
        assert said(endpoint) == (
            "system: Rhyme.\n\nuser: I am Ada.\n\nassistant: Hello.\n\n"
            "user: Who am I?\n\nassistant: Hello.\n\nuser: Sure?"
        )
        await say("Or not?", first)
        assert said(endpoint) == "user: I am Ada.\n\nassistant: Hello.\n\nuser: Or not?"
        reference = {"type": "item_reference", "id": first.output[0].id}
        await say([reference, {"role": "user", "content": "And?"}])
        assert said(endpoint) == "assistant: Hello.\n\nuser: And?"
        for text in ("One.", "Two."):
            keyed = {"conversation": {"id": "desk"}, "extra_headers": {"Idempotency-Key": text}}
            assert (await say(text, **keyed)).id == (await say(text, **keyed)).id
        assert said(endpoint) == "user: One.\n\nassistant: Hello.\n\nuser: Two."
        for stolen in (
            respond(stranger, "Hi", "shop.chat", previous_response_id=first.id),
            respond(stranger, [reference, {"role": "user", "content": "And?"}], "shop.chat"),
            stranger.responses.retrieve(first.id),
        ):
            assert (await refusal(stolen))[0] == 404

    assert await spent(customer) == 0.70


async def test_an_agent_with_a_state_gets_only_what_is_new_and_cannot_be_forked(seller, customer):
    endpoint = await seller.sell(remembering := HELLO | {"state": {"name": "Ada"}}, **CHAT)

    async with openai_client(customer) as client:
        first = await respond(client, "I am Ada.", "shop.chat")
        following = {"model": "shop.chat", "previous_response_id": first.id}
        endpoint.answer = failure()
        assert (await refusal(respond(client, "Well?", **following)))[0] == 502
        endpoint.answer = remembering
        await respond(client, "Who am I?", **following)
        assert (said(endpoint), endpoint.calls[-1]["state"]) == ("Who am I?", {"name": "Ada"})
        assert await refusal(respond(client, "Or?", **following)) == (409, "conflict", "false")
        await respond(client, "I am Ada.", "shop.chat")
        assert endpoint.calls[-1].get("state") is None

    assert await spent(customer) == 0.30


async def test_a_stream_has_openais_events_and_ends_as_its_task_does(seller, customer):
    read = asyncio.Event()
    begun = (delta("Say "), progress("Thinking"), read)
    endpoint = await seller.sell(lines(*begun, delta("hi"), ok(reply="Say hi.") | USED), **WRITER)

    async def events_of(stream):
        read.clear()
        events = []
        async for event in stream:
            events.append(event)
            if event.type == "response.output_text.delta":
                read.set()
        return events

    async with openai_client(customer) as client:
        events = await events_of(await respond(client, "Hi", "shop.chat", stream=True))
        as_json = {"model": "shop.chat", "input": "Hi", "text": {"format": {"type": "json_object"}}}
        async with client.responses.stream(**as_json) as stream:
            await events_of(stream)
            assert (await stream.get_final_response()).output_text == '{"reply":"Say hi."}'
        endpoint.answer = lines(*begun, failure(retryable=True))
        *_, failed = await events_of(await respond(client, "Hi", "shop.chat", stream=True))
        endpoint.answer = lines(*begun, ok(reply="Other."))
        *_, withdrawn = await events_of(await respond(client, "Hi", "shop.chat", stream=True))

    kinds = [event.type.removeprefix("response.") for event in events]
    assert " ".join(dict.fromkeys(kinds)) == (
        "created in_progress output_item.added content_part.added output_text.delta "
        "output_text.done content_part.done output_item.done completed"
    )
    assert [event.sequence_number for event in events] == list(range(len(events)))
    strictly = TypeAdapter(ResponseStreamEvent).validate_python
    assert [strictly(event.to_dict()).type for event in events] == [each.type for each in events]
    pieces = [event.delta for event in events if event.type == "response.output_text.delta"]
    assert (pieces[0], "".join(pieces)) == ("Say ", "Say hi.")
    assert (events[-1].response.output_text, events[-1].response.usage.total_tokens) == (
        "Say hi.",
        17,
    )
    assert (failed.type, failed.response.error.code) == ("response.failed", "agent_failed")
    assert (withdrawn.response.error.code, withdrawn.response.output) == ("verification_failed", [])
    assert await spent(customer) == 0.20


async def test_a_background_response_is_polled_cancelled_or_answered(seller, customer):
    endpoint = await seller.sell(desk := Desk())

    async with openai_client(customer) as client:

        async def settled(response):
            await customer.wait_for({"id": response.id})
            return await client.responses.retrieve(response.id)

        async def has_begun(response):
            status = (await client.responses.retrieve(response.id)).status
            return endpoint.calls and status == "in_progress"

        unwanted = await respond(client, "Stop", background=True)
        await eventually(lambda: has_begun(unwanted))
        assert (await client.responses.cancel(unwanted.id)).status == "cancelled"
        wanted = await respond(client, background=True)
        assert (wanted.status in ("queued", "in_progress"), wanted.output) == (True, [])
        desk.is_open.set()
        assert (await settled(wanted)).output_text == '{"word_count":2}'
        endpoint.answer = ask_for_a_limit
        asking = await settled(await respond(client, "Ask", background=True))
        assert (asking.status, asking.output_text) == ("incomplete", "How many?")
        reply = {"reply_to": asking.id, "fields": {"max_words": 7}}
        assert (await respond(client, "Seven.", extra_body=reply)).fields == {"word_count": 7}
        endpoint.answer = failure()
        failed = await settled(await respond(client, "Fail", background=True))
        assert (failed.status, failed.error.code) == ("failed", "agent_failed")


async def test_what_cannot_be_honoured_is_refused_free_and_a_retry_pays_once(seller, customer):
    endpoint = await seller.sell(count_words)
    other_shape = {"type": "object", "properties": {"total": {}}, "required": ["total"]}
    remote = [{"type": "input_image", "image_url": "https://example.com/a.png"}]

    async with openai_client(customer) as client:
        for named, options in {
            "instructions": {"instructions": "In French."},
            "tools": {"tools": [{"type": "web_search"}]},
            "tool_choice": {"tool_choice": "required"},
            "prompt": {"prompt": {"id": "pmpt_1"}},
            "text.format": {"text": {"format": {"type": "json_schema", "schema": other_shape}}},
            "must be stored": {"background": True, "store": False},
            "computer_call": {"input": [{"type": "computer_call"}]},
            "whose role": {"input": []},
            "fetches no file": {"input": [{"role": "user", "content": remote}]},
            "max_price": {"metadata": {"max_price": "0.01"}},
            "maxPrice": {"extra_body": {"maxPrice": "0.01"}},
            "another value": {"metadata": {"user": "ann"}, "user": "bob"},
            "no stored response": {"previous_response_id": "resp\0"},
            "200 earlier": {"input": [{"type": "item_reference", "id": "msg_1"}] * 201},
        }.items():
            with pytest.raises(openai.APIStatusError, match=named):
                await respond(client, **options)
    assert endpoint.calls == []

    transport = Unreliable(never_arrives, loses_its_answer)
    async with openai_client(customer, http={"transport": transport}) as client:
        with pytest.raises(openai.ConflictError, match="Nothing more was run or charged"):
            await respond(client)
    assert await spent(customer) == 0.10


async def test_the_agents_sdk_runs_and_streams_with_its_defaults(seller, customer):
    from agents import Agent, OpenAIProvider, RunConfig, Runner

    endpoint = await seller.sell(HELLO | USED, capability(**CHAT))
    clerk = Agent(name="Clerk", instructions="Be brief.", model="shop.chat")
    counter = Agent(name="Counter", model="text.count_words", output_type=Count)

    async with openai_client(customer) as client:
        provider = OpenAIProvider(openai_client=client)
        config = {"run_config": RunConfig(model_provider=provider, tracing_disabled=True)}
        first = await Runner.run(clerk, "I am Ada.", **config)
        history = [*first.to_input_list(), {"role": "user", "content": "Who am I?"}]
        streamed = Runner.run_streamed(clerk, history, **config)
        events = [each.data async for each in streamed.stream_events() if hasattr(each, "data")]
        assert said(endpoint).endswith("I am Ada.\n\nassistant: Hello.\n\nuser: Who am I?")
        counted = await Runner.run(counter, "one two three", **config)

    assert (first.final_output, streamed.final_output) == ("Hello.", "Hello.")
    assert "".join(getattr(event, "delta", "") for event in events) == "Hello."
    assert (counted.final_output.word_count, first.context_wrapper.usage.total_tokens) == (3, 17)
    assert await spent(customer) == 0.30

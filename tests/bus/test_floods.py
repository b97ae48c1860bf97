"""An agent that floods NATS, or sends malformed messages, harms no other seller."""

import asyncio
import json
import re

import pytest

from piecework_schemas import limits
from tests.harness import eventually
from tests.harness.instances import RawInstance, is_available, raw_instance

RESULT = {"status": "ok", "data": {"word_count": 3}}
BEAT = json.dumps({"capacity": 1}).encode()


async def answered_by(instance, customer, agent):
    ordering = asyncio.create_task(customer.task(agent=agent))
    await instance.send((await instance.take())[1], RESULT)
    task = await ordering
    return [attempt["outcome"] for attempt in task["steps"][0]["attempts"]], task["charge"]["total"]


async def repeat(instance, subject, body, times):
    for _ in range(times):
        await instance.client.publish(subject, body)
    await instance.client.flush(60)


def count_arrivals(market):
    """The subjects of the agents' messages that reach the server from here on."""
    client, arrived = market.inner.bus.client, []
    receive = client.on_agent_message

    def note(subject, *rest):
        arrived.append(subject)
        return receive(subject, *rest)

    client.on_agent_message = note
    return arrived


@pytest.mark.parametrize(
    ("kind", "body", "times"),
    [
        ("heartbeats", BEAT, 2_000),
        ("heartbeats", b"not JSON", 2_000),
        ("heartbeats", b" " * (4 * limits.MIB), 1),
        ("results", json.dumps(RESULT).encode(), 2_000),
        ("hires", b'{"number": 1}', 2_000),
    ],
    ids=["heartbeats", "malformed", "huge", "results", "hires"],
)
async def test_a_flood_is_named_and_kept_from_the_server(
    market, seller, rival, customer, caplog, monkeypatch, kind, body, times
):
    monkeypatch.setattr("piecework.server.engine.dispatch.flood_control._FIRST_MUTE_SECONDS", 60)
    async with raw_instance(rival) as flooder, raw_instance(seller) as bystander:
        await customer.task(agent="rival/agent", wait=0)
        _, reply = await flooder.take()
        subject = {
            "heartbeats": flooder.credentials["heartbeat_subject"],
            "results": f"{reply}0",
            "hires": f"{reply}.hire",
        }[kind]

        async def is_named():
            await repeat(flooder, subject, body, times)
            return f"rival floods NATS with {kind}" in caplog.text

        await eventually(is_named)
        assert flooder.credentials["instance"] in caplog.text
        assert await answered_by(bystander, customer, "acme/agent") == (["verified"], "0.100000")

        arrived = count_arrivals(market)
        await repeat(flooder, subject, body, times)
        assert await answered_by(bystander, customer, "acme/agent") == (["verified"], "0.100000")
        assert subject not in arrived
        assert caplog.text.count("floods NATS") == 1


async def test_more_keys_and_instances_share_one_rate_and_a_flooder_is_heard_again(
    market, rival, caplog, monkeypatch
):
    monkeypatch.setattr("piecework.server.engine.dispatch.flood_control._LONGEST_MUTE_SECONDS", 2)
    async with raw_instance(rival) as first:
        others = []
        for _ in range(5):
            path, key = "/v1/agents/rival/agent/credentials", await rival.new_key(scopes=["sell"])
            others.append(RawInstance(await key.send(path, {"version": "1.0.0"})))
            await others[-1].connect()

        async def are_all_muted():
            for each in others:
                await repeat(each, each.credentials["heartbeat_subject"], b" " * 100_000, 10)
            return len(set(re.findall(r"floods NATS .* (key_\w+)", caplog.text))) >= 4

        await eventually(are_all_muted)
        for each in others:
            await each.client.close()

        async def is_heard_to_drain():
            await first.beat(capacity=0)
            return not await is_available(rival)

        await eventually(is_heard_to_drain)


async def test_heartbeats_do_not_multiply_an_assignment(market, rival, customer):
    async with raw_instance(rival, timeout_seconds=60) as instance:
        ordering = asyncio.create_task(customer.task(wait=60))
        _, reply = await instance.take()

        async def is_sent_again():
            await repeat(instance, instance.credentials["heartbeat_subject"], BEAT, 20)
            await asyncio.sleep(0.3)
            return instance.work.qsize()

        await eventually(is_sent_again)
        await instance.send(reply, RESULT)
        assert (await ordering)["status"] == "completed"
        assert instance.work.qsize() < 10


async def test_odd_subjects_and_headers_do_not_break_the_servers_connection(
    market, seller, rival, customer
):
    async with raw_instance(rival) as odd, raw_instance(seller) as bystander:
        beat = odd.credentials["heartbeat_subject"].encode()
        headers = b"NATS/1.0\r\n" + b"\xff: \xfe\r\n" * 100_000 + b"\r\n"
        for frame in (
            b"PUB %s \xff\xfe 0\r\n\r\n" % beat,
            b"PUB %s form\x0cfeed 0\r\n\r\n" % beat,
            b"HPUB %s %d %d\r\n%s\r\n" % (beat, len(headers), len(headers), headers),
        ):
            await odd.client._send_command(frame)
        await odd.client.flush()

        assert await answered_by(bystander, customer, "acme/agent") == (["verified"], "0.100000")
    assert market.inner.bus.client.stats["reconnects"] == 0

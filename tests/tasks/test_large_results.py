"""A task with more results than one answer could hold is read in pieces, through every way in."""

import json

import pytest

from piecework_schemas import limits, wire
from tests.harness import ok
from tests.harness.browsers import reading
from tests.harness.gateways import a2a_client, a2a_send, mcp_client

ITEMS = [str(number) for number in range(8)]
RESULT_CHARS = 700_000
TEXTS = [f"é{item}".ljust(RESULT_CHARS, item) for item in ITEMS]
WORKFLOW = [
    {"capability": "text.write", "id": "w", "for_each": "input.texts", "bind": {"message": "item"}}
]


@pytest.fixture
async def task(seller, customer):
    def write(call):
        return ok(text=TEXTS[int(call["input"]["message"])])

    await seller.sell(write, id="text.write", inputs=["message"], outputs=["text"])
    assert sum(map(len, TEXTS)) > limits.RESULT_BYTES
    return await customer.task(workflow=WORKFLOW, input={"texts": ITEMS})


@pytest.fixture
def sizes(monkeypatch):
    """The size of each piece of JSON that is made or read in one go."""
    seen, encode, load = [], wire.encode, wire.load
    monkeypatch.setattr(wire, "encode", lambda v: seen.append(len(made := encode(v))) or made)
    monkeypatch.setattr(wire, "load", lambda data, kind: seen.append(len(data)) or load(data, kind))
    return seen


async def test_the_api_streams_a_task_and_its_trace(sizes, task, seller, customer):
    path = f"/v1/tasks/{task['id']}"
    assert task["output"] == {"text": TEXTS}
    assert [step["output"]["text"] for step in task["steps"][1:]] == TEXTS
    for response in (await customer.get(path), await customer.post(f"{path}/cancel")):
        assert response.headers["transfer-encoding"] == "chunked"
        assert response.json() == task
    for party in (customer, seller):
        response = await party.get(f"/v1/traces/{task['id']}")
        assert response.headers["transfer-encoding"] == "chunked"
        assert sorted(each["output"]["text"] for each in response.json()["attempts"]) == TEXTS
    assert RESULT_CHARS < max(sizes) < 2 * RESULT_CHARS


async def test_pages_show_the_start_and_offer_the_rest(market, task, sizes, seller, customer):
    async with reading(market, customer) as reader:
        await reader.open(f"/tasks/{task['id']}")
        assert "é0000" in reader.text
        download = await reader.http.get(f"/tasks/{task['id']}/output", params={"field": "text"})
        assert download.json() == TEXTS
    async with reading(market, seller) as reader:
        attempt_id = task["steps"][2]["attempts"][0]["id"]
        await reader.open(f"/sell/listings/agent/attempts/{task['id']}/{attempt_id}")
        assert "é1111" in reader.text
    assert max(sizes) < 2 * RESULT_CHARS


async def test_an_mcp_client_reads_it_step_by_step(task, customer):
    async with mcp_client(customer) as client:
        whole = (await client.call_tool("Piecework_task", {"task": task["id"]})).structured_content
        assert (whole["status"], whole["output"]) == ("completed", {})
        assert "step" in whole["note"]
        step = await client.call_tool("Piecework_task", {"task": task["id"], "step": "w[2]"})
        assert step.structured_content["output"] == {"text": TEXTS[2]}
        unknown = await client.call_tool("Piecework_task", {"task": task["id"], "step": "x"})
        assert unknown.is_error


async def test_a_list_has_tasks_whose_state_is_large(seller, customer):
    await seller.sell(
        ok(text="Hm."), id="text.write", inputs=["message"], outputs=["text"], price="0.01"
    )
    task = await customer.task(workflow=WORKFLOW, input={"texts": ["a"] * 50})
    (listed,) = (await customer.read("/v1/tasks"))["items"]
    assert (listed["id"], listed["charge"]["total"]) == (task["id"], "0.500000")


async def test_a2a_gives_an_output_of_many_values_as_text_alone(seller, customer):
    words = ["word"] * limits.A2A_MESSAGE_VALUES
    field = {"name": "tokens", "description": "Tokens.", "schema": {"type": "array"}}
    await seller.send("/v1/fields", field)
    await seller.market.operator.send("/v1/fields/tokens/approve")
    await seller.sell(ok(tokens=words), outputs=["tokens"])
    async with a2a_client(customer) as client:
        (answer,) = await a2a_send(client, {"text": "Hm."})
    (part,) = answer["task"]["artifacts"][0]["parts"]
    assert json.loads(part["text"]) == {"tokens": words}

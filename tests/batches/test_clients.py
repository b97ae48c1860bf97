"""Batches from the command and from Python."""

import asyncio
import json

import pytest

from piecework import AsyncClient, Client
from tests.cli.terminal import at_terminal, data, run, says
from tests.harness import failure
from tests.harness.batches import count_words, texts

pytestmark = pytest.mark.usefixtures("no_automatic_examples")


async def test_the_same_command_resumes_until_every_row_is_paid_once(seller, customer, tmp_path):
    async def answer(call):
        if call["input"]["text"] == "w n1":
            await released.wait()
        is_broken = call["input"]["text"] == "w w n2" and not is_fixed
        return failure("invalid_input") if is_broken else count_words(call)

    released, is_fixed = asyncio.Event(), False
    agent = await seller.sell(answer)
    file, output = tmp_path / "rows.csv", tmp_path / "out.jsonl"
    file.write_text("Text\n" + "".join(f"{row['text']}\n" for row in texts(9)))
    line = f"batch text.count_words {file} --output {output} --no-trials --max-price"

    async with at_terminal(customer, f"{line} 0.50") as killed:
        await killed.shows("Expected cost 0.900000")
        await killed.shows("5 of 9 rows, 0.400000 spent [####")
    released.set()
    assert "higher max_price" in await says(customer, f"{line} 0.50", exits=3)
    assert len(output.read_text().splitlines()) == 9

    output.unlink()
    is_fixed = True
    assert "Completed: 9 of 9 rows" in await says(customer, f"{line} 0.90")
    calls = len(agent.calls)
    assert (await data(customer, f"{line} 0.90"))["spent"] == "0.900000"

    results = [json.loads(each) for each in output.read_text().splitlines()]
    assert [each["output"] for each in results] == [{"word_count": n} for n in range(1, 10)]
    assert len(agent.calls) == calls
    [batch] = await data(customer, "batches list")
    assert (await customer.read("/v1/files"))["items"] == []
    assert "2,n0,1,completed" in await says(customer, f"batches results {batch['id']} --format csv")
    await run(customer, f"batch text.count_words {file}", exits=2)
    await run(customer, f"batch text.count_words {file} --max-price 1 -o {file}", exits=1)


async def test_both_clients_estimate_run_and_read_a_batch(market, seller, customer):
    await seller.sell(count_words)
    async with AsyncClient(market.url, customer.key) as client:
        estimated = await client.batch({"want": ["word_count"]}, texts(3), idempotency_key="k")
        assert (estimated.status, str(estimated.estimate.expected)) == ("estimated", "0.300000")
        paused = await client.resume_batch(estimated.id, max_price="0.10")
        statuses = [row.status async for row in client.batch_rows(paused.id)]
        assert statuses == ["completed", "pending", "pending"]

    def finish():
        with Client(market.url, customer.key) as client:
            options = {"max_price": "0.30", "idempotency_key": "k", "on_progress": seen.append}
            batch = client.batch({"want": ["word_count"]}, texts(3), **options)
            return batch, [row.output["word_count"] for row in client.batch_rows(batch.id)]

    seen = []
    batch, counts = await asyncio.to_thread(finish)
    assert (batch.id, str(batch.spent), counts) == (estimated.id, "0.300000", [1, 2, 3])
    assert seen[-1] == batch

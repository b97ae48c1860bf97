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


async def test_an_edited_file_pays_only_for_its_new_rows(seller, customer, tmp_path):
    agent = await seller.sell(count_words)
    file, output = tmp_path / "rows.csv", tmp_path / "out.jsonl"
    line = f"batch text.count_words {file} --output {output} --no-trials --max-price"

    async def calls_and_counts(content, options, exits=0):
        file.write_text(content)
        await run(customer, f"{line} {options}", exits=exits)
        results = map(json.loads, output.read_text().splitlines())
        return len(agent.calls), [each["output"].get("word_count") for each in results]

    first, edited = "text\na\na b\na b c\n", "note,text\nx,a b c\n,a b\n,a\n,a\n"
    assert await calls_and_counts(first, "0.20", exits=3) == (2, [1, 2, None])
    output.chmod(0o600)
    assert await calls_and_counts(edited, "0.30", exits=3) == (3, [3, 2, 1, None])
    assert output.stat().st_mode & 0o777 == 0o600
    assert await calls_and_counts(first, "0.30") == (3, [1, 2, 3])
    assert await calls_and_counts("text\na b\n", "1") == (3, [2])
    assert await calls_and_counts("text\na b\n", "1 --idempotency-key anew") == (4, [2])
    statuses = [each["status"] for each in await data(customer, "batches list")]
    assert statuses == ["completed", "completed", "paused", "completed"]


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

"""Ordering tasks, following them and looking into them."""

import asyncio
import re
import signal

import pytest

from piecework.sdk.client.sync_client import Client
from piecework_schemas import wire
from piecework_schemas.requests import TaskRequest
from tests.cli.terminal import at_terminal, data, piecework, run, says
from tests.harness import eventually, failure, never, ok

QUESTION = {"status": "input_required", "question": "Which \x1b[2Jone?", "fields": ["word_count"]}
STEPS = """\
- {id: read, capability: page.extract}
- id: sum
  capability: page.summarise
  when: {field: read.page_text, min_length: 100}
"""


@pytest.fixture
async def reader(seller, rival):
    await rival.sell(
        ok(summary="Short."),
        id="page.summarise",
        description="Summarises a page.",
        inputs=["page_text"],
        outputs=["summary"],
    )
    return await seller.sell(
        ok(page_text="Hi"), id="page.extract", inputs=["page_html"], outputs=["page_text"]
    )


@pytest.fixture
async def asker(seller):
    return await seller.sell(
        lambda call: ok(summary="Done.") if "replies" in call else QUESTION,
        outputs=["summary"],
        optional_inputs=["word_count"],
    )


async def test_wanted_fields_are_quoted_accepted_explained_and_rated(reader, customer):
    quoted = await says(customer, "want summary page_html=x --quote")
    assert (
        "Step page-summarise (page.summarise), after page-extract\n    rival/agent 1.0.0\n"
        in quoted
    )
    assert re.search(r"Ceiling +0\.200000", quoted)
    assert reader.calls == []

    accept = quoted.splitlines()[-1].removeprefix("To run it: piecework ")
    task = await data(customer, accept)
    assert task["output"]["summary"] == "Short."
    assert "quote_stale" in await says(customer, accept, exits=1)
    why = await says(customer, f"tasks why {task['id']}")
    assert re.search(r"page-extract +1 +acme/agent +\w", why)
    trace = await says(customer, f"tasks trace {task['id']}")
    assert re.search(r'Input +{"page_text":"Hi"}\n +Output +{"summary":"Short."}', trace)
    assert "acme/agent, rival/agent" in await says(customer, f"tasks rate {task['id']} 4")


async def test_a_workflow_file_runs_and_its_receipt_names_skips_and_flags(folder, reader, customer):
    (folder / "steps.yaml").write_text(STEPS, encoding="utf-16")
    printed = await says(customer, "workflow steps.yaml page_html=x --check page_text.contains=Bye")
    assert re.search(r"Step read \(page.extract\): completed\n.*\n.*\n +flagged: .*Bye", printed)
    assert "Step sum (page.summarise): skipped (a condition did not hold)" in printed

    reader.answer = failure()
    printed = await says(customer, "workflow - page_html=x", input=f"steps:\n{STEPS}", exits=3)
    assert 'skipped (It depends on "read", which has no result.)' in printed


async def test_progress_goes_to_standard_error_while_the_task_runs(seller, rival, customer):
    go = asyncio.Event()

    async def fail_when_told(_):
        await go.wait()
        return failure()

    await seller.sell(fail_when_told, price="0.01")
    await rival.sell(ok(word_count=3))
    async with at_terminal(customer, "call text.count_words text=a --prefer cost --no-trials") as t:
        await t.shows("executing")
        go.set()
        for text in ("acme/agent: ", "error", "completed", "(rival/agent)", "Receipt"):
            await t.shows(text)
        assert await t.process.wait() == 0


async def test_ctrl_c_says_how_to_cancel(seller, customer):
    endpoint = await seller.sell(never, timeout_seconds=100)
    async with at_terminal(customer, "call text.count_words text=a") as terminal:
        await terminal.shows("executing")
        await eventually(lambda: endpoint.calls)
        terminal.process.send_signal(signal.SIGINT)
        await terminal.shows(f"piecework tasks cancel {endpoint.calls[0]['task_id']}")
        assert await terminal.process.wait() == 130


async def test_a_question_is_put_to_the_user_until_the_reply_fits(asker, customer):
    async with at_terminal(customer, "call text.count_words text=a") as terminal:
        await terminal.answers("word_count:", "three")
        await terminal.shows("is not a whole number")
        await terminal.answers("word_count:", "3")
        await terminal.shows("Done.")
        assert await terminal.process.wait() == 0
    assert asker.calls[1]["input"]["word_count"] == 3


async def test_without_a_terminal_a_question_comes_with_its_command(asker, customer):
    result = await run(customer, "call text.count_words text=a", exits=3)
    assert "\x1b" not in result.output
    command = result.stdout.splitlines()[-1].removeprefix("  piecework ")
    assert command.endswith(" word_count=VALUE")
    watch = f"tasks watch {command.split()[2]}"
    assert (await run(customer, f"{watch} --json", exits=3)).stderr == ""

    printed = await says(customer, command.replace("VALUE", "3 'So that 1+2=3'"))

    assert "summary: Done." in printed
    assert asker.calls[1]["replies"][0]["message"] == "So that 1+2=3"
    assert (await data(customer, watch))["status"] == "completed"


async def test_a_goal_is_never_charged_unseen(reader, customer):
    goal = "goal 'Summarise a page' page_text=Hi"
    assert "--yes" in await says(customer, goal, exits=2)
    async with at_terminal(customer, goal) as terminal:
        await terminal.answers("Run it, for 0.100000 at most?", "n")
        assert await terminal.process.wait() == 1
    assert await data(customer, "tasks list") == []
    assert re.search("^Quote .*summary: Short", await says(customer, f"{goal} --yes"), re.DOTALL)
    for flags in ("--yes", "--max-price 0.10"):
        assert (await data(customer, f"{goal} {flags}"))["output"] == {"summary": "Short."}


async def test_a_file_is_uploaded_once_and_passed_by_its_id(folder, seller, customer):
    endpoint = await seller.sell(ok(word_count=1), inputs=["document_file", "attachment_files"])
    (folder / "a.pdf").write_bytes(b"%PDF\xff")
    (folder / "b.png").write_bytes(b"\x89PNG")
    files = "document_file=@a.pdf attachment_files=@b.png attachment_files=@a.pdf"
    line = f"call text.count_words {files} --idempotency-key k"

    assert await data(customer, line) == await data(customer, line)

    image, document = (await customer.read("/v1/files"))["items"]
    assert (document["name"], document["media_type"]) == ("a.pdf", "application/pdf")
    assert [call["input"] for call in endpoint.calls] == [
        {"document_file": document["id"], "attachment_files": [image["id"], document["id"]]}
    ]


def test_every_option_of_a_task_has_a_flag_that_reaches_the_request(monkeypatch):
    def interrupt(_, request, **__):
        sent.append(wire.to_plain(request))
        raise KeyboardInterrupt

    sent = []
    monkeypatch.setattr(Client, "submit", interrupt)
    line = """call a.b --max-price 0.5 --prefer speed=2,cost=0.5 --agent a/b --version 1.10
        --allow a --allow b/c --deny d --max-latency 2 --min-quality 0.9 --no-trials --fact paid
        --agree 2 --on-failure rollback --deadline 60 --conversation Chat -m user=ann
        --after task_0197c0de5e7a7d1c8f0b3a9d4e6f2a11
        --check s.max_length=9 --check s.contains=x=y --check s.contains=z"""
    assert "may have started" in piecework(line, exits=130).stderr
    assert sent == [
        {
            "capability": "a.b",
            "max_price": "0.500000",
            "prefer": {"speed": 2, "quality": 0, "cost": 0.5},
            "agent": "a/b",
            "version": "1.10",
            "allow": ["a", "b/c"],
            "deny": ["d"],
            "max_latency_seconds": 2,
            "min_quality": 0.9,
            "trials": False,
            "agree": 2,
            "facts": ["paid"],
            "checks": {"s": {"max_length": 9, "contains": ["x=y", "z"]}},
            "on_failure": "rollback",
            "deadline_seconds": 60,
            "conversation": "Chat",
            "metadata": {"user": "ann"},
            "after": "task_0197c0de5e7a7d1c8f0b3a9d4e6f2a11",
        }
    ]
    kinds = {"input", "want", "workflow", "goal", "quote"}
    assert sent[0].keys() == set(TaskRequest.__struct_fields__) - kinds


@pytest.mark.parametrize(
    ("line", "exits", "cause"),
    [
        ("want text=a", 2, "Name a field"),
        ("call a.b --prefer fast", 2, "weights like"),
        ("call a.b --prefer sped=1", 1, 'Did you mean "speed"'),
        ("call a.b --check s.maks=1", 2, "The rules are"),
        ("call a.b --check s.min=NaN", 2, "not a number"),
        ("call a.b --check s.min=1 --check s.min=2", 2, "twice"),
        ("call a.b --deadline nan", 1, "deadline_seconds"),
        ("call a.b --version 2", 1, "needs agent"),
        ("call a.b --quote --idempotency-key k", 2, "piecework quotes accept"),
        ("workflow - text=@-", 2, "not both"),
        ("workflow -", 1, 'line 1.*Did you mean "capability"'),
        ("quotes accept ../keys", 1, "an id that the marketplace gave out"),
    ],
)
def test_a_slip_is_explained_before_anything_is_sent(line, exits, cause):
    result = piecework(line, exits=exits, input="- capabilty: a.b")
    assert re.search(cause, result.stderr)

"""`test`, `eval`, the warnings of `check`, and `run --reload`, with the manual's own examples."""

import asyncio
import json
import re
from pathlib import Path

import pytest

from piecework.cli.local_run.evaluation import COUNTS
from piecework.examples import quick_reader
from tests.cli.terminal import as_json, environment, piecework
from tests.harness import eventually
from tests.harness.kit import tool_results, within_a_task
from tests.harness.models import calls, says, scripted_model
from tests.harness.servers import PIECEWORK, clean_environment, end

DOCS = Path(__file__).parents[2] / "docs"
WORKER = '''
import asyncio
from piecework import Agent, Context

agent = Agent("worker", version="1.0.0", description="Works.")
price = {"base": "0.10", "per_tool_call": "0.005", "meters": {"pages": {"price": "0.01", "cap": 3}}}
examples = [{"input": {"text": "a"}, "output": {"summary": wanted}} for wanted in ("a 0", "b")]

@agent.capability(
    "text.work", outputs=["summary"], price=price, timeout_seconds=1, examples=examples
)
async def work(text: str, context: Context, max_words: int = 0):
    """Handles various things."""
    print("A line of the agent's own.")
    context.count_tool_call(14)
    context.count_units("pages", 5)
    if text == "hang":
        await asyncio.Event().wait()
    text = context.ask("Which?").message if text == "ask" else text
    return {"summary": 7 if text == "wrong" else f"{text} {max_words}"}

@agent.capability("document.gist", outputs=["summary", "report_file"], price="0.01")
async def gist(document_file: str, context: Context):
    """Gives the title of a stored page."""
    html = (await context.download(document_file)).decode()
    page = await context.call("page.extract", {"page_html": html})
    return {"summary": page.output["page_title"], "report_file": (await context.upload(b"a")).id}

agent.run()  # With no guard, and no marketplace to reach.
'''


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)


@pytest.fixture
def worker(folder):
    (folder / "worker.py").write_text(WORKER)


def test_it_prints_the_bill_that_the_marketplace_would_make(worker):
    line = "test worker.py text.work plain_text=ask max_words=3 --reply b"
    [bill] = as_json(line)
    assert (bill["output"], bill["tool_calls"], bill["meters"]) == (
        {"summary": "b 3"},
        28,
        {"pages": 3},
    )
    assert (bill["charge"]["total"], bill["earnings"]) == ("0.220000", "0.187000")
    assert re.search(r"You earn +0\.187000", piecework(line).stdout)


@pytest.mark.parametrize(
    ("text", "outcome"), [("wrong", "rejected"), ("hang", "timeout"), ("ask", "input_required")]
)
def test_a_result_that_is_not_verified_earns_nothing(worker, text, outcome):
    [bill] = as_json(f"test worker.py text.work text={text}", exits=3)
    assert (bill["outcome"], bill["earnings"], bill["output"]) == (outcome, "0.000000", {})


def test_with_no_input_it_runs_the_examples(worker):
    good, bad = as_json("test worker.py", exits=3)
    assert (good["faults"], bad["faults"]) == ([], ['"summary" is "a 0", not "b".'])


def test_files_and_hires_are_rehearsed_too(folder, worker):
    (folder / "page.html").write_text("<title>Tides</title><p>High at noon.</p>")
    [bill] = as_json(
        f"test worker.py document.gist document_file=@page.html --with {quick_reader.__file__}"
    )
    assert (bill["output"]["summary"], bill["hires"]) == ("Tides", "0.002000")


def test_each_mistake_gets_its_way_out(folder, worker):
    piecework("init")
    (folder / "own.py").write_text((folder / "agent.py").read_text().replace("word_count", "tally"))
    (folder / "twice.json").write_text(
        json.dumps([{"name": "a", "capability": "text.work", "input": {}}] * 2)
    )
    (folder / "exits.py").write_text("raise SystemExit(0)")
    totals = dict.fromkeys(["cases", "completed", *COUNTS], 0)
    (folder / "other.json").write_text(json.dumps({"totals": totals, "cases": []}))
    for line, words in [
        ("test exits.py", "line 1: it exits (0)"),
        ("eval worker.py twice.json --against other.json", "none of these cases"),
        ("test agent.py", "piecework test agent.py text.count_words text=..."),
        ("test worker.py text.play", "Choose one of: document.gist, text.work"),
        ("test worker.py text.work", 'needs "text"'),
        ("test worker.py text.work txet=a", 'Did you mean "text"'),
        (
            "test worker.py text.work text=a max_words=many",
            'max_words: "many" is not a whole number',
        ),
        ("test worker.py text.work text=a --decisions no/such/file", "cannot be written"),
        ("test own.py text.count_words text=a", "--fields FILE"),
        ("eval worker.py twice.json", '2 cases are named "a"'),
        ("run absent.py --reload", "cannot be read"),
    ]:
        assert words in piecework(line, exits=1).stderr
    field = {"name": "tally", "description": "A count.", "schema": {"type": "integer"}}
    (folder / "fields.json").write_text(json.dumps({"fields": [field]}))
    assert (
        "tally: 1" in piecework("test own.py text.count_words text=a --fields fields.json").stdout
    )


def test_check_warns_of_what_would_mislead_and_still_passes(folder):
    skills = '''
from piecework.kit import Loop, skill
def wide(a: int, b: int, c: int, d: int, e: int, f: int):
    """Processes the data."""
loop = Loop("Work.", [skill(wide), skill(name="twin")(wide)])
'''
    (folder / "vague.py").write_text(WORKER + skills)
    warnings = piecework("check vague.py --json").stderr
    for words in [
        "text.work: its description is vague",
        "the skill wide: its description is vague",
        "the skill wide: it requires 6 parameters",
        'the skill wide: "a" has no description',
        "the skill twin: it has the same description as the skill wide",
    ]:
        assert f"Warning: {words}" in warnings
    assert "document.gist" not in warnings
    capability = {"id": "a.b", "description": "统计文本中的字数", "inputs": list("abcdef")}
    capability |= {"outputs": ["g"], "price": {"base": "1"}}
    manifest = {"name": "a", "version": "1", "description": "A.", "capabilities": [capability]}
    [warning] = piecework("check -", input=json.dumps(manifest)).stderr.splitlines()
    assert "a.b: it requires 6" in warning


def librarian(body):
    if results := tool_results(body):
        return says(f"Here: {results[-1]['data']}", 50)
    if "Reserve" in json.dumps(body["messages"]):
        return calls(("reserve", {"title": "Dune", "card": "4417"}), tokens=100)
    return calls(("find_book", {"title": "Dune"}), tokens=100)


def muddler(body):
    if tool_results(body):
        return says("There are 2.", 50)
    return calls(
        *[("find_book", {"title": title}) for title in ("Dune", "Dune", "Ulysses")], tokens=100
    )


async def test_the_manuals_agent_is_scored_against_an_earlier_run(folder, monkeypatch):
    (folder / "library.py").write_text(blocks("kit.md", "python")[0])
    (folder / "cases.yaml").write_text(blocks("testing.md", "yaml")[0])
    assert not piecework("check library.py").stderr
    line = "eval library.py cases.yaml"
    async with scripted_model() as model:
        model.configure(monkeypatch)
        model.answer = librarian
        first = await asyncio.to_thread(piecework, f"{line} --json --decisions log.jsonl")
        (folder / "before.json").write_text(first.stdout)
        model.answer = muddler
        second = await asyncio.to_thread(piecework, f"{line} --against before.json", exits=3)
    counts = {"steps": 5, "rework": 0, "wrong_skill_calls": 0, "tokens": 400}
    assert json.loads(first.stdout)["totals"] == {"cases": 2, "completed": 2, **counts}
    for row in (
        r"completed +2 +1 +-1",
        r"rework +0 +4",
        r"wrong skill calls +0 +3",
        "Regressed +asks",
    ):
        assert re.search(row, second.stdout)
    assert (folder / "log.jsonl").stat().st_mode & 0o777 == 0o600
    lines = [json.loads(line) for line in (folder / "log.jsonl").read_text().splitlines()]
    assert [each["tool"] for each in lines] == [
        "find_book",
        "answer",
        "ask_customer",
        "reserve",
        "answer",
    ]
    told = {"step": 1, "arguments": {"title": "Dune"}, "result": '{"copies":2}', "tokens": 100}
    assert lines[0].items() >= told.items()
    assert lines[0]["trace_id"] == lines[1]["trace_id"] != lines[2]["trace_id"]


async def test_the_manuals_composed_skill_measures_a_page_or_a_text():
    exec(blocks("kit.md", "python")[1], example := {})

    async def work(context):
        given = ({"page_html": "<p>High at noon</p>"}, {"page_text": "High at noon"})
        return [(await example["survey"](context, **each)).data for each in given]

    measured, _ = await within_a_task(work, quick_reader.agent)
    assert measured == [{"count_words": 3, "first_word": "High"}] * 2


async def test_reload_serves_new_code_and_outlives_a_mistake(folder, seller, customer):
    async def counts(words):
        request = {"capability": "text.count_words", "input": {"text": "a b"}}
        answer = await customer.post("/v1/tasks", request, headers={"Prefer": "wait=10"})
        return answer.json().get("output") == {"word_count": words}

    piecework("init")
    agent, log = folder / "agent.py", folder / "log"
    source, variables = agent.read_text(), clean_environment() | environment(seller)
    with log.open("w") as errors:
        process = await asyncio.create_subprocess_exec(
            PIECEWORK, "run", "agent.py", "--reload", env=variables, stderr=errors
        )
    try:
        await eventually(lambda: counts(2))
        agent.write_text("def broken(:")
        await eventually(lambda: "Waiting for a change" in log.read_text())
        agent.write_text(source.replace("len(text.split())", "len(text)"))
        await eventually(lambda: counts(3))
    finally:
        process.terminate()
        await asyncio.wait_for(process.wait(), 30)
        await end(process)
    assert (process.returncode, "Traceback" in log.read_text()) == (0, False)

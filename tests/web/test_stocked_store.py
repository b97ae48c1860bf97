"""The store, stocked with the example agents: all that it shows a visitor works as it stands."""

import json
import sys
from contextlib import AsyncExitStack
from datetime import UTC, datetime

from playwright.async_api import expect

from piecework.examples import LISTINGS, able_to_work, example_agents, samples
from tests.harness import eventually
from tests.harness.accessibility import assert_accessible
from tests.harness.browsers import PASSWORD
from tests.web.test_storefront import code, run, texts

WORKFLOWS = [
    "Read competitors' pages, then lay out a PDF report",
    "Read a web page, then write a brief",
    "Pick a product to sell, then draw a banner",
    "Inspect a service, then make a diagnosis",
]
UNDO = "/agents/mender/log-archiver?capability=operations.undo_repair"


async def stock(market, stack):
    """Returns the page of each capability on sale, once the marketplace has run its examples."""
    agents = example_agents(able_to_work(LISTINGS))
    for seller, agent in agents:
        await stack.enter_async_context(
            agent.serving(market.url, (await market.account(seller)).key)
        )
    pages = []
    for seller, agent in agents:
        name, capabilities = f"{seller}/{agent.name}", agent.manifest().capabilities
        tested = {each.id: "passed" for each in capabilities if each.examples and not each.effects}

        async def results(name=name, tested=tested):
            found = (await market.stranger.read(f"/v1/agents/{name}")).get("examples", {})
            found = {id: result for id, result in found.items() if result in ("passed", "failed")}
            return [found] if found.keys() == tested.keys() else None

        assert await eventually(results) == [tested], name
        pages += [f"/agents/{name}?capability={each.id}" for each in capabilities]
    return pages


async def test_every_snippet_sample_and_workflow_runs(market, browse, read, tmp_path, monkeypatch):
    samples.write_samples(tmp_path, datetime.now(UTC))
    monkeypatch.setenv("PIECEWORK_OPERATIONS_ROOT", str(tmp_path / samples.SERVICES))
    monkeypatch.delenv("PIECEWORK_AGENT_MODEL", raising=False)
    customer = await market.account("carol", credit="100")
    async with AsyncExitStack() as stack:
        pages, reader = await stock(market, stack), await read(market, customer)
        await reader.open("/workflows")
        assert sorted(texts(reader, ".store-workflow h3")) == sorted(WORKFLOWS)
        workflows = [link.attributes["href"] for link in reader.html.css(".store-workflow a")]
        await run_snippets(customer, reader, [*pages, *workflows])
        await run_samples(reader, [each for each in pages if each != UNDO], workflows)
        await visit(market, browse)
    for status in ("failed", "partial", "input_required"):
        assert (await customer.read(f"/v1/tasks?status={status}"))["items"] == []


async def run_snippets(customer, reader, pages):
    shown = {}
    for path in pages:
        assert await reader.open(path) == 200
        assert "The seller gives no example" not in reader.text, path
        assert ("First run" in reader.text) == (path == UNDO)
        shown[path] = [code(reader, language) for language in ("curl", "Python", "MCP")]
    repair = json.loads(await run(customer, "sh", "-c", shown[UNDO.replace("undo_", "")][0]))
    reference = json.dumps(repair["output"]["repair_reference"])
    shown[UNDO] = [
        each.replace("null", reference).replace("None", reference) for each in shown[UNDO]
    ]
    curls, pythons, mcps = zip(*shown.values(), strict=True)

    answers = (await run(customer, "sh", "-c", "\necho\n".join(curls))).splitlines()
    outcomes = [json.loads(each).get("status") for each in answers]
    assert dict(zip(pages, outcomes, strict=True)) == dict.fromkeys(pages, "completed")
    printed = (await run(customer, sys.executable, "-c", "\n".join(pythons + mcps))).splitlines()
    assert [line.split()[0] for line in printed[: len(pages)]] == ["completed"] * len(pages)
    assert [line[0] for line in printed[len(pages) :]] == ["{"] * len(pages)


async def run_samples(reader, listings, workflows):
    """Each listing's playground form as it is filled in, and each workflow by both its buttons."""
    forms = []
    for path in (*listings, *workflows):
        await reader.open(path)
        forms.append(reader.html.css_first('aside a[href^="/playground"]').attributes["href"])
        if path in workflows:
            await reader.submit(path)
            await until_completed(reader)
    for form in forms:
        await reader.open(form)
        assert await reader.submit("/playground") == 200, (form, reader.text)
        await reader.submit(f"{reader.path}/accept")
        await until_completed(reader)


async def until_completed(reader):
    async def has_finished():
        await reader.open(reader.path)
        return not reader.html.css("[data-follow]")

    assert reader.path.startswith("/tasks/"), reader.text
    await eventually(has_finished)
    assert texts(reader, "#summary .badge") == ["Completed"], reader.text


async def visit(market, browse):
    """A stranger looks at an example, signs up, and runs a workflow with one click."""
    page = await browse(market)
    await page.goto("/")
    await page.get_by_role("link", name="Media", exact=True).click()
    await page.get_by_role("link", name="Banner painter").click()
    await expect(page.get_by_alt_text("Preview of")).to_have_js_property("naturalWidth", 1200)
    await assert_accessible(page)
    await page.goto("/")
    await assert_accessible(page)
    await page.get_by_role("link", name=WORKFLOWS[1]).click()
    await page.get_by_role("link", name="Sign up to run it").click()
    await page.get_by_label("Account name").fill("dana")
    await page.get_by_label("Password").fill(PASSWORD)
    await page.get_by_role("button", name="Create account").click()
    await expect(page.get_by_role("link", name="Add money to run it")).to_be_visible()
    await market.operator.send("/v1/accounts/dana/credits", {"amount": "1", "reason": "A trial"})
    await page.reload()
    await assert_accessible(page)
    await page.get_by_role("button", name="Run it on the sample").click()
    await expect(page.get_by_role("heading", name="Tide mill grinds again")).to_be_visible()
    await expect(page.get_by_role("heading", level=1)).to_have_text(WORKFLOWS[1])

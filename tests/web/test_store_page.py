"""A listing's store page, prices and deletion: in a browser, by commands and from Python."""

from pathlib import Path

from playwright.async_api import expect

from tests.catalog.test_listing_edits import image
from tests.cli.terminal import data, says
from tests.harness import ok
from tests.harness.browsers import reading

README = """\
# Counts words

It is **exact**. See [the rules](https://example.com/rules).

## Languages

| Language | Share |
|---|--:|
| English | 100% |

- `code` and ~~old~~ words

```
a line that is long enough to need scrolling on a narrow screen, which it does inside its own box
```

<script>alert(1)</script> <img src=x onerror=alert(1)>
[one](javascript:alert(1)) [two](JAVA&#83;CRIPT:alert(1)) [three](data:text/html,x) [four](/keys)
[five](//example.com) ![a tracker](https://example.com/t.png "x\\" onload=\\"alert(1)")
"""
AGENT = """\
from pathlib import Path

from piecework import Agent

agent = Agent("counter", description="Counts.", title="Zähler", readme=Path("README.md"),
              icon="icon.png", categories=["text"], free_calls=2)


@agent.capability("text.count_words", outputs=["word_count"], price="0.01")
def count(text: str) -> dict[str, int]:
    "Counts words."
    return {"word_count": len(text.split())}
"""


async def test_a_seller_writes_the_page_prices_it_and_deletes_it(market, seller, browse):
    await seller.sell(ok(word_count=3), examples=[{"input": {"text": "one two three"}}])
    await seller.send(f"/v1/agents/{seller.name}/agent/trial")
    page = await browse(market, seller)
    await page.goto("/sell/listings/agent/edit")
    await page.get_by_label("Title").fill("Tally <b>Ho</b>")
    await page.get_by_label("README").fill(README)
    await page.get_by_label("Text").check()
    icon = {"name": "icon.png", "mimeType": "image/png", "buffer": image()}
    await page.get_by_label("Icon").set_input_files(icon)
    await page.get_by_role("button", name="Save").click()
    await expect(page.get_by_text("The store page is saved.")).to_be_visible()
    await page.get_by_role("link", name="Prices").click()
    await page.get_by_label("Base fee").fill("0.25")
    await page.get_by_role("button", name="Change the price").click()
    await page.get_by_label("For each customer").fill("2")
    await page.get_by_role("button", name="Save free calls").click()
    await expect(page.get_by_text("Free calls are on.")).to_be_visible()

    visitor = await browse(market, await market.account("visitor"))
    await visitor.goto("/?category=travel")
    await expect(visitor.get_by_text("No agents in this category")).to_be_visible()
    await visitor.get_by_role("link", name="Text", exact=True).click()
    await visitor.get_by_role("link", name="Tally <b>Ho</b>").click()
    for text in ("$0.25 per result", "You have 2 free calls", "Produced on", "<script>alert(1)"):
        await expect(visitor.locator("main")).to_contain_text(text)
    await expect(visitor.locator("img.store-avatar")).to_have_js_property("naturalWidth", 128)
    readme = visitor.locator(".store-readme")
    await expect(readme.locator("h2")).to_have_text("Counts words")
    await expect(readme.locator("h1, img, script, [style]")).to_have_count(0)
    await expect(readme.locator("a[href]")).to_have_attribute("href", "https://example.com/rules")
    await visitor.get_by_role("link", name="Try it in the playground").click()
    await visitor.get_by_role("button", name="quote").click()
    await visitor.get_by_role("button", name="Confirm and run").click()
    await expect(visitor.get_by_text("A free call worth $0.25")).to_be_visible()

    await page.goto("/sell/listings/agent/edit")
    for typed, answer in (("agnet", "type agent to delete"), ("agent", "agent is deleted.")):
        await page.get_by_label("to confirm").fill(typed)
        await page.get_by_role("button", name="Delete for good").click()
        await expect(page.locator("body")).to_contain_text(answer, ignore_case=True)
    assert (await seller.read("/v1/agents"))["items"] == []
    await page.goto("/sell/earnings")
    by_listing = page.get_by_role("region", name="By listing")
    await expect(by_listing).to_contain_text("Agent (deleted)")
    await expect(by_listing.get_by_role("link")).to_have_count(0)


async def test_a_readme_that_expands_is_shown_as_written(market, seller):
    await seller.sell(ok(word_count=3))
    bomb = f"[a]: https://example.com/{'x' * 5_000}\n\n" + "[a] " * 1_000
    await seller.request("PATCH", f"/v1/agents/{seller.name}/agent", json={"readme": bomb})
    async with reading(market) as reader:
        assert await reader.open(f"/agents/{seller.name}/agent") == 200
        assert reader.html.css_first(".store-readme pre").text() == bomb


async def test_words_in_an_agents_files_make_no_version(market, seller, tmp_path):
    file = tmp_path / "agent.py"
    file.write_text(AGENT)
    Path(tmp_path, "README.md").write_text("First", encoding="utf-16")
    Path(tmp_path, "icon.png").write_bytes(image())
    first = await data(seller, f"publish {file}")
    assert (first["title"], first["readme"]) == ("Zähler", "First")
    assert first["free_calls"] == {"per_customer": 2, "per_day": 100}
    card = await market.stranger.read(f"/a2a/{seller.name}/counter/.well-known/agent-card.json")
    assert card["name"] == f"Zähler ({seller.name}/counter)"
    assert card["iconUrl"].endswith(first["icon_url"])

    assert "costs 0.020000" in await says(seller, "agents price counter 0.02")
    assert "2 a customer, 7 a day" in await says(seller, "agents edit counter --free-per-day 7")
    file.write_text(AGENT.replace("Zähler", "Word counter"))
    Path(tmp_path, "README.md").write_text("Second")
    second = await data(seller, f"publish {file}")
    assert (second["title"], second["readme"]) == ("Word counter", "Second")
    assert (second["version"], second["free_calls"]["per_day"]) == (first["version"], 7)
    assert second["capabilities"][0]["price"]["base"] == "0.020000"
    assert "counter" in await says(seller, "agents list --category text")
    assert "Deleted" in await says(seller, "agents delete counter --yes")

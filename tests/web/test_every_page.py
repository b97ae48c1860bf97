"""Every page is accessible, and fits a phone. A new route is visited with no change here."""

from collections import deque

from benchmarks.pages import kind_of, page_patterns
from tests.harness import failure, ok
from tests.harness.accessibility import assert_accessible

PHONE = {"viewport": {"width": 375, "height": 800}}
#: What a phone would cut: the page itself if it scrolls sideways, and any amount past its edge.
CUT = """() => [document.documentElement.scrollWidth > innerWidth && "the page",
    ...[...document.querySelectorAll("data")].filter(each => each.checkVisibility()).map(each => {
        const edge = (each.closest(".table") ?? document.body).getBoundingClientRect().right;
        return each.getBoundingClientRect().right > edge && each.textContent;
    })].filter(Boolean)"""


async def pages_of(reader, seen):
    """One address for each route that the reader can reach, and that is not yet in `seen`."""
    patterns = page_patterns()
    waiting = deque(path for path in map("/".join, patterns) if "{" not in path)
    while waiting:
        kind = kind_of((address := waiting.popleft()).partition("?")[0], patterns)
        if not kind or kind in seen or kind.endswith("/events"):
            continue
        status = await reader.open(address, follow_redirects=False)
        assert status < 500, address
        if status == 200 and "html" in reader.answer.headers["content-type"]:
            seen.add(kind)
            waiting += [link.attributes["href"] for link in reader.html.css('a[href^="/"]')]
            yield address


async def test_every_page_is_accessible_and_fits_a_phone(market, seller, browse, read):
    customer = await market.account("alice", credit="12345.678901")
    endpoint = await seller.sell(ok(word_count=3), price="1234.567891")
    task = await customer.task()
    await customer.send(f"/v1/tasks/{task['id']}/contest", {"reason": "Wrong."})
    endpoint.answer = failure(retryable=False)
    await customer.task()
    seen, faults = set(), []
    visitors = {None: "light", seller: "dark", customer: "light", market.operator: "dark"}
    for party in (None, customer, seller, market.operator):
        own = {"/sell/listings", "/sell/earnings"} if party is seller else set()
        seen -= own
        page = await browse(market, party, color_scheme=visitors[party], **PHONE)
        async for address in pages_of(await read(market, party), seen):
            await page.goto(address)
            faults += [f"{address}: {each} is cut" for each in await page.evaluate(CUT)]
            try:
                await assert_accessible(page)
            except AssertionError as fault:
                faults.append(str(fault)[:500])
    assert not faults, "\n".join(faults)
    reached = {"/tasks/{id:str}", "/sell/listings/{name:str}", "/operate/accounts/{name:str}"}
    assert reached <= seen

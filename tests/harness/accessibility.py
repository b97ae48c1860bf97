"""axe-core's verdict on a page in Chromium."""

from tests.harness.javascript import JAVASCRIPT

_AXE = JAVASCRIPT / "node_modules/axe-core/axe.min.js"
_SERIOUS = """async () => (await axe.run({resultTypes: ["violations"], preload: false})).violations
    .filter(fault => ["serious", "critical"].includes(fault.impact))
    .map(fault => [fault.id, ...fault.nodes.map(node => node.html)])"""


async def assert_accessible(page):
    """Fails on any serious or critical fault, and names the rule and the elements."""
    assert _AXE.exists(), "Run `make javascript` first."
    await page.evaluate(_AXE.read_text())
    faults = await page.evaluate(_SERIOUS)
    assert not faults, f"{page.url}: {faults}"

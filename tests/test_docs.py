"""The manual agrees with the code, and its links lead somewhere."""

import re
import tomllib
from decimal import Decimal
from pathlib import Path

import pytest

from piecework.cli.doctor.variables import known_variables
from piecework.server.web.manual.pages import COMMITTED, FILES, generated, pages, source
from piecework_metering.rating import Usage, allowance, platform_cut, rate
from piecework_schemas import limits
from piecework_schemas.manifests import Capability
from piecework_schemas.money import Money
from piecework_schemas.prices import Price

ROOT = Path(__file__).parent.parent
DOCS = ROOT / "docs"
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(DOCS.glob("*.md"))]
SOURCE_FOLDERS = ("adapters", "benchmarks", "marketplace", "metering", "routing", "schemas")
#: A docstring's placeholder, what `up` hands to its own child, and what only the tests read.
NOT_SETTINGS = {"PIECEWORK_NAME", "PIECEWORK_EXAMPLE_KEYS", "PIECEWORK_TEST_FILES"}

WORKED_EXAMPLE = Capability(
    id="page.extract",
    description="The price that docs/money.md works through.",
    inputs=("page_html",),
    outputs=("page_text",),
    price=Price(Money.parse("0.10"), 30, 10, Money.parse("0.002"), Money.parse("0.005")),
    timeout_seconds=120,
    max_tool_calls=50,
)


def read(path):
    return path.read_text(encoding="utf-8")


def prose(page):
    """With what the server adds to it."""
    known = pages().get(page.stem.lower())
    return re.sub(
        r"^```.*?^```", "", source(known) if known else read(page), flags=re.MULTILINE | re.DOTALL
    )


def rows(page, first_cell):
    """The cells of each table row whose first matches the pattern."""
    lines = (line for line in prose(page).splitlines() if line.startswith("|"))
    table = ([cell.strip(" `") for cell in line.strip("|").split("|")] for line in lines)
    return [cells for cells in table if re.fullmatch(first_cell, cells[0])]


def named_in(paths, pattern):
    return {name for path in paths for name in re.findall(pattern, read(path))}


def sources():
    return [path for folder in SOURCE_FOLDERS for path in (ROOT / folder).rglob("*.py")]


def links(page):
    text = re.sub(r"`[^`\n]*`", "", prose(page))
    return [link for link in re.findall(r"\]\(([^)\s]+)\)", text) if "://" not in link]


def anchors(page):
    headings = re.findall(r"^#+ (.+)$", prose(page), flags=re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def resolves(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


def listed(page):
    """The names that open the items of a generated page."""
    labels = re.findall(r"^- (.*?[`)]): ", read(DOCS / page), re.MULTILINE)
    return sorted(re.findall(r"(?<!\()`([A-Z][A-Z\d_]+)`", " ".join(labels)))


@pytest.mark.parametrize("name", COMMITTED)
def test_a_generated_page_is_current(name):
    assert read(DOCS / f"{name}.md") == generated(name), (
        "Run: python -m piecework.server.web.manual"
    )


def test_every_setting_and_every_variable_that_is_named_anywhere_is_listed():
    assert listed("settings.md") == sorted(known_variables())
    assert named_in([*sources(), *PAGES], r"PIECEWORK_[A-Z_]+") - NOT_SETTINGS <= known_variables()
    assert "`PIECEWORK_TAKE_PERCENT` (`15`)" in read(DOCS / "settings.md")


def test_every_limit_is_listed():
    names = {name for name in vars(limits) if name.isupper()} - {"KIB", "MIB"}
    assert listed("limits.md") == sorted(names)
    assert "`TEXT_FILE_BYTES` (10 MiB)" in read(DOCS / "limits.md")


def test_the_worked_charges_are_what_rating_gives():
    table = rows(DOCS / "money.md", r"[\d.]+")
    assert table
    for seconds, calls, *amounts in table:
        usage = Usage(int(Decimal(seconds) * 1000), min(int(calls), WORKED_EXAMPLE.max_tool_calls))
        total = rate(WORKED_EXAMPLE.price, usage).total
        cut = platform_cut(total, 1500)
        assert amounts == [str(Money(amount)) for amount in (total, cut, total - cut)]


def test_the_worked_share_is_what_rating_allows():
    allowed = allowance(WORKED_EXAMPLE, Money.parse("0.29"))
    claim = f"a share of 0.29 allows {allowed.elapsed_ms // 1000} s and {allowed.tool_calls} calls"
    assert claim in read(DOCS / "money.md")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_relative_link_resolves(page):
    assert [link for link in links(page) if not resolves(page, link)] == []


def test_every_page_that_is_named_exists():
    named = named_in([*sources(), *PAGES], r"docs/[\w-]+\.md")
    assert named
    assert [name for name in sorted(named) if not (ROOT / name).exists()] == []


def test_every_server_file_that_the_architecture_names_exists():
    named = named_in(
        [DOCS / "architecture.md", ROOT / "CONTRIBUTING.md"],
        r"`((?:admission|api|backups|bus|db|embedded|engine|http|tasks|web)/[\w/.]*)`",
    )
    server = ROOT / "marketplace/piecework/server"
    assert named
    assert [name for name in sorted(named) if not (server / name).exists()] == []


def test_the_architecture_draws_the_layers_that_are_enforced():
    contracts = tomllib.loads(read(ROOT / "pyproject.toml"))["tool"]["importlinter"]["contracts"]
    [enforced] = [each["layers"] for each in contracts if "containers" in each]
    drawn = re.search(r"```text\n(.*?)```", read(DOCS / "architecture.md"), re.DOTALL)[1]
    assert [row.partition("  ")[0] for row in drawn.splitlines()] == enforced


def test_the_docker_build_is_given_the_manual():
    let_in = re.findall(r"^!(.+)$", read(ROOT / "deploy/Dockerfile.dockerignore"), re.MULTILINE)
    assert {link.resolve() for link in FILES.iterdir()} <= {
        ROOT.resolve() / name for name in let_in
    }


def test_every_page_is_in_the_index():
    indexed = {ROOT / page.file for page in pages().values()}
    assert indexed == set(PAGES)


def test_the_manual_stays_short():
    assert sum(len(read(page).split()) for page in DOCS.glob("*.md")) < 40_000

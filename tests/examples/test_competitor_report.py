"""The competitor report's four sellers, through the marketplace's own rules."""

from io import BytesIO

import pytest
from pypdf import PdfReader
from selectolax.lexbor import LexborHTMLParser

from piecework.cli.local_run.runner import LocalRunner
from piecework.examples.competitor_report import (
    market_analyst,
    report_writer,
    rival_reader,
    typesetter,
)
from tests.harness.models import error, in_turn, scripted_model

STEPS = ("competitor.read", "competitor.analyse", "competitor.write_report", "report.lay_out")


@pytest.fixture(scope="module")
def sellers():
    modules = (rival_reader, market_analyst, report_writer, typesetter)
    return LocalRunner(*(module.agent for module in modules))


async def run(sellers, steps=STEPS, **known):
    for step in steps:
        taken = sellers.capability(step).all_inputs
        result = await sellers.call(step, {name: known[name] for name in taken if name in known})
        assert result.outcome == "verified", result.detail
        known |= result.output
    return known


def html_of(sellers, known):
    return LexborHTMLParser(sellers.stores.files[known["report_html_file"]][1].decode())


def pdf_text(sellers, known):
    pdf = PdfReader(BytesIO(sellers.stores.files[known["report_pdf_file"]][1]))
    return " ".join(" ".join(page.extract_text() for page in pdf.pages).split())


@pytest.mark.parametrize(
    ("body", "offers"),
    [
        ("<p>$1,299.50", [(1299.5, "USD", "once")]),
        ("<p>1.299,50 € pro Monat", [(1299.5, "EUR", "month")]),
        ("<p>1&nbsp;299 € par an", [(1299, "EUR", "year")]),
        ("<p>£12<sup>99</sup>/mo, billed annually", [(12.99, "GBP", "month")]),
        ("<p>$10 a month or $100 a year", [(10, "USD", "month")]),
        ("<p><s>$30</s> $20 CAD<p>per year", [(20, "CAD", "year")]),
        ("<p>$0.005 a request", [(0.005, "USD", "once")]),
        ("<p>每月 39元", [(39, "CNY", "month")]),
        ("<p>Was $50, now $40", [(40, "USD", "once")]),
        ("<p>Save $20<p>$5 off<p>We raised $4.5M<p>Free shipping over $50<p>$300 in credits", []),
    ],
)
async def test_prices_are_read_as_shops_write_them(sellers, body, offers):
    known = await run(sellers, STEPS[:1], pages_html=[f"<title>Acme</title>{body}"])
    found = known["competitor_profiles"][0].get("offers", [])
    assert [(o["price"], o["currency"], o.get("period", "once")) for o in found] == offers


async def test_like_is_compared_with_like(sellers):
    pages = [
        "<title>Ash pricing</title><p>$120 a year",
        "<title>Features | Ash</title><li>5 GB storage<li>Offline mode<li>No API",
        "<title>Birch</title><p>$14/month<li>50 GB storage<li>Full offline mode",
        "<title>Cedar</title><p>3 € pro Monat",
        "<title>Dogwood</title><p>Call us.",
    ]
    known = await run(sellers, pages_html=pages)
    assert known["key_findings"] == [
        "Entry prices run from $10 a month (Ash) to $14 a month (Birch).",
        "Prices from Cedar have another currency or period, and are not compared.",
        "No price was found for Dogwood.",
        "Only Ash lists “5 GB storage”.",
        "Only Birch lists “50 GB storage”.",
        "No features were found for Cedar and Dogwood.",
    ]
    assert "the median, which is $12 a month" in pdf_text(sellers, known)
    assert "Offline mode Yes Yes — —" in pdf_text(sellers, known)


async def test_pages_that_name_nobody_stay_apart_and_menus_are_no_features(sellers):
    menu = "<ul role=navigation><li>Home<li><code>$1</code></ul><ul><li><a>Blog</a> »<li>Sync</ul>"
    pages = [f"<title>Pricing</title>{menu}", "<title>Plans and pricing</title>"]
    known = await run(sellers, STEPS[:1], pages_html=pages)
    assert known["competitor_profiles"] == [
        {"name": "Page 1", "features": ["Sync"]},
        {"name": "Page 2"},
    ]


async def test_a_pages_text_stays_text_in_any_script(sellers):
    markup = "<img src=x> & <b>{{ 7 * 7 }}</b>"
    written = markup.replace("&", "&amp;").replace("<", "&lt;")
    pages = [f"<title>{written}</title><li>{written}", "<title>青竹</title><li>Привет<li>离线模式"]
    known = await run(sellers, pages_html=pages, market_segment="</title><script>x</script>")
    html = html_of(sellers, known)
    assert not html.css("img, b, script")
    assert html.css_first("title").text().endswith("</title><script>x</script>")
    for words in (markup, "青竹", "Привет", "离线模式"):
        assert words in html.body.text()
        assert words in pdf_text(sellers, known)


async def test_the_most_rivals_and_the_longest_texts_run_on_over_pages(sellers):
    items = "".join(f"<h2>Size {n}</h2><p>${n + 1}<li>{'W' * 90} {n}" for n in range(50))
    pages = [f"<title>Rival{n}{'W' * 80}</title>{items}" for n in range(19)]
    known = await run(sellers, pages_html=[*pages, "<title>Deep</title>" + "<div>$5 " * 3_000])
    assert "Features, continued" in pdf_text(sellers, known)

    long = "word " * 1_500 + "end"
    section = {"heading": "H", "text": long, "points": [long], "table": [["a", "b"], [long, ""]]}
    known = await run(sellers, STEPS[3:], report_title="T", report_sections=[section])
    assert pdf_text(sellers, known).count("word") == 4_500


@pytest.mark.parametrize(
    ("step", "input", "words"),
    [
        (STEPS[0], {"pages_html": ["<p>a"] * 21}, "from 1 to 20 pages"),
        (STEPS[0], {"pages_html": ["<p>a", "<html>"]}, "Page 2"),
        (STEPS[0], {"pages_html": ["a", "b"], "page_urls": ["https://a.example"]}, "each page"),
        (
            STEPS[3],
            {
                "report_title": "T",
                "report_sections": [{"heading": "H", "text": "", "table": [["a"], []]}],
            },
            "same number of cells",
        ),
    ],
)
async def test_what_cannot_be_done_is_refused_for_no_fee(sellers, step, input, words):
    result = await sellers.call(step, input)
    assert (words in result.detail, result.charge.total) == (True, 0)


async def test_a_model_words_the_report_but_adds_no_figure(sellers, monkeypatch):
    async with scripted_model() as model:
        model.configure(monkeypatch)
        model.answer = in_turn(
            {"summary": "Notes for crews.", "features": ["Offline mode"]},
            error(400),
            {"actions": ["Charge $7.25."]},
            {"paragraph": "Ash starts at $9."},
        )
        pages = ["<title>Ash</title><p>$9/mo<p>It works offline.", "<title>Birch</title><p>$11/mo"]
        known = await run(sellers, pages_html=pages)
    assert known["competitor_profiles"][0]["features"] == ["Offline mode"]
    assert "Ash starts at $9." in pdf_text(sellers, known)
    assert "7.25" not in pdf_text(sellers, known)
    assert "$10 a month" in known["recommendations"][0]

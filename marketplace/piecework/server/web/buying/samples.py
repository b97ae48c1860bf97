"""Values to begin with, so that a form can be tried before anything is typed."""

import json
import re
from collections.abc import Collection
from contextlib import suppress
from functools import cache
from html import unescape
from importlib.resources import files

from msgspec import Struct

from piecework.examples import sample_page
from piecework.server.market.dictionary import Dictionary
from piecework.server.market.examples import named_example
from piecework.server.tasks.state import Fields
from piecework.server.web.storefront.samples import sample_input as guessed_input
from piecework_routing.offers import Offer, OfferIndex
from piecework_schemas.errors import InvalidInput

_PARAGRAPH = re.compile(r"<p>(.*?)</p>", re.DOTALL)


class Showpiece(Struct, frozen=True):
    """A workflow of the example agents."""

    title: str
    #: The playground's query.
    query: str
    #: The capabilities that it takes.
    steps: tuple[str, ...]


_SHOWPIECES = (
    Showpiece(
        "A brief of a web page",
        "want=report_markdown&have=page_html&prefer=cost",
        ("page.extract", "page.summarize", "report.brief"),
    ),
    Showpiece(
        "A competitor report",
        "want=report_pdf_file&have=pages_html",
        ("competitor.read", "competitor.analyse", "competitor.write_report", "report.lay_out"),
    ),
    Showpiece(
        "A product listing",
        "want=product_copy,+banner_file,+buyer_answers"
        "&have=product_candidates+buyer_questions+currency_code",
        ("product.select", "product.write_copy", "product.draw_banner", "product.answer"),
    ),
)


def showpieces(index: OfferIndex) -> list[Showpiece]:
    return [each for each in _SHOWPIECES if all(map(index.offers, each.steps))]


def sample_input(dictionary: Dictionary, names: Collection[str], offers: list[Offer]) -> Fields:
    """A seller's own example where there is one, as its values belong together."""
    for capability in (offer.capability for offer in offers):
        for example in capability.examples:
            with suppress(InvalidInput):
                return named_example(example, capability, dictionary).input
    guessed = guessed_input(offers[0].capability, dictionary) if offers else {}
    return {name: _invented().get(name, guessed.get(name)) for name in names}


@cache
def _invented() -> Fields:
    """For fields of the starter dictionary, the data that comes with the examples."""
    page, folder = sample_page(), files("piecework.examples.samples")
    paragraphs = [" ".join(unescape(each).split()) for each in _PARAGRAPH.findall(page)][:3]
    rivals = sorted((f for f in folder.iterdir() if f.name.startswith("rival-")), key=str)
    return {
        "page_html": page,
        "page_title": "Tide mill grinds again after ninety years",
        "page_text": "\n".join(paragraphs),
        "text": "\n".join(paragraphs),
        "summary": paragraphs[0],
        "keywords": ["tide", "mill", "flour"],
        "pages_html": [rival.read_text(encoding="utf-8") for rival in rivals],
        "product_candidates": json.loads((folder / "products.json").read_bytes()),
        "buyer_questions": json.loads((folder / "questions.json").read_bytes()),
        "currency_code": "USD",
        "folder_path": "mailer",
        **_analysis(),
    }


def _analysis() -> Fields:
    """Of two invented rivals."""
    prices, features = {"Inkwren": 6, "Mossleaf": 9}, ["Offline editing"]
    offers = {name: {"price": price, "currency": "USD"} for name, price in prices.items()}
    return {
        "competitor_profiles": [
            {"name": name, "offers": [offer], "features": features}
            for name, offer in offers.items()
        ],
        "competitor_comparison": {
            "entry_prices": [{"rival": name, "offer": offer} for name, offer in offers.items()],
            "features": [{"name": name, "rivals": list(offers)} for name in features],
        },
        "key_findings": ["Inkwren is the cheaper of the two."],
        "recommendations": ["Offer offline editing, as both rivals do."],
    }

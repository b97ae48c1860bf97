"""Example agents, served by `piecework up --examples`."""

import os
from collections.abc import Sequence
from importlib import import_module
from importlib.resources import files
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from piecework import Agent

#: Each listing, as ACCOUNT/NAME, and the module whose `agent` it is.
_MODULES = {
    "swift/quick-reader": "quick_reader",
    "scholar/careful-reader": "careful_reader",
    "penny/lead-clipper": "lead_clipper",
    "digest/sentence-picker": "sentence_picker",
    "press/brief-maker": "brief_maker",
    "scout/rival-reader": "competitor_report.rival_reader",
    "lens/market-analyst": "competitor_report.market_analyst",
    "quill/report-writer": "competitor_report.report_writer",
    "folio/typesetter": "competitor_report.typesetter",
    "sift/product-picker": "product_listing.product_picker",
    "verve/copywriter": "product_listing.copywriter",
    "easel/banner-painter": "product_listing.banner_painter",
    "kiosk/buyer-desk": "product_listing.buyer_desk",
    "lookout/folder-inspector": "operations_check.folder_inspector",
    "triage/health-judge": "operations_check.health_judge",
    "mender/log-archiver": "operations_check.log_archiver",
    "beacon/alert-writer": "operations_check.alert_writer",
    "helpdesk/todo-assistant": "todo_assistant",
    "wipers/wiper-shop": "wiper_shop",
    "umpire/pattern-tester": "regular_expressions.pattern_tester",
    "weaver/pattern-writer": "regular_expressions.pattern_writer",
}
LISTINGS = tuple(_MODULES)
_NEED_A_MODEL = ("helpdesk/todo-assistant",)
#: Only `piecework demo` serves these, as one of them cheats. Each has its agent's name.
WORD_COUNTERS = {
    "tally/splitter": "splitter",
    "abacus/matcher": "matcher",
    "shady/lucky-seven": "lucky_seven",
}


def able_to_work(listings: Sequence[str]) -> list[str]:
    """Without a model, one that needs it would be on sale and fail every task."""
    has_model = os.environ.get("PIECEWORK_AGENT_MODEL")
    return [listing for listing in listings if has_model or listing not in _NEED_A_MODEL]


def example_agents(listings: Sequence[str] = LISTINGS) -> list[tuple[str, "Agent"]]:
    """Each example, with the name of the account that sells it. This loads their libraries."""
    return [(listing.partition("/")[0], _agent_of(listing)) for listing in listings]


def _agent_of(listing: str) -> "Agent":
    module = import_module(f"{__name__}.{_MODULES.get(listing, 'word_counters')}")
    agent: Agent = getattr(module, WORD_COUNTERS.get(listing, "agent"))
    return agent


def sample_page() -> str:
    """An invented news page, with the menus and adverts that real ones have."""
    return files(__name__).joinpath("sample_page.html").read_text(encoding="utf-8")

"""Example agents, served by `piecework up --examples`."""

from importlib import import_module
from importlib.resources import files
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from piecework.sdk.agent import Agent

#: Each is ACCOUNT/NAME, and is the `agent` of the module that has that name.
LISTINGS = (
    "swift/quick-reader",
    "scholar/careful-reader",
    "penny/lead-clipper",
    "digest/sentence-picker",
    "press/brief-maker",
)


def example_agents() -> list[tuple[str, "Agent"]]:
    """Each example, with the name of the account that sells it. This loads their libraries."""
    return [
        (seller, import_module(f"{__name__}.{name.replace('-', '_')}").agent)
        for seller, name in (listing.split("/") for listing in LISTINGS)
    ]


def sample_page() -> str:
    """An invented news page, with the menus and adverts that real ones have."""
    return files(__name__).joinpath("sample_page.html").read_text(encoding="utf-8")

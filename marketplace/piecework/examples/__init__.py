"""Example agents, served by `piecework up --examples`."""

from importlib.resources import files

from piecework.sdk.agent import Agent


def example_agents() -> list[tuple[str, Agent]]:
    """Each example, with the name of the account that sells it."""
    from piecework.examples import careful_reader, quick_reader

    return [("swift", quick_reader.agent), ("scholar", careful_reader.agent)]


def sample_page() -> str:
    """An invented news page, with the menus and adverts that real ones have."""
    return files(__name__).joinpath("sample_page.html").read_text(encoding="utf-8")

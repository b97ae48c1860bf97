"""The addresses that a description names, or is found at."""

from yarl import URL

from piecework_adapters import addresses


def is_saved_file(address: str) -> bool:
    """Such a file is often kept on another host than its agent, so it gets no credential."""
    return address.partition("?")[0].lower().endswith((".json", ".yaml", ".yml"))


def is_local(url: URL) -> bool:
    """Whether it means something only on its author's own machine or network."""
    if address := addresses.literal_address(url.raw_host or ""):
        return address.is_loopback or address.is_unspecified
    return (url.host or "").endswith(".local")

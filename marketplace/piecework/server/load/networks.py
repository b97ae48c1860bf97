"""Which addresses count as one sender."""

from contextlib import suppress
from ipaddress import IPv6Address, IPv6Network


def network_of(host: str) -> str:
    """Whoever has one IPv6 address has the whole /64."""
    if ":" in host:
        with suppress(ValueError):
            address = IPv6Address(host)
            return str(address.ipv4_mapped or IPv6Network((int(address), 64), strict=False))
    return host

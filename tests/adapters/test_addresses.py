"""The policy as a pure function: nothing here is dialled or looked up."""

from ipaddress import ip_address

import pytest

from piecework_adapters.net.outbound import AddressRefused, Outbound
from piecework_adapters.net.ssrf import is_public


@pytest.mark.parametrize(
    "address",
    [
        *("0.0.0.0", "10.1.2.3", "100.64.0.1", "100.127.255.255", "127.9.9.9", "169.254.1.1"),
        *("172.16.0.1", "172.31.255.255", "192.168.1.1", "198.18.0.1", "224.0.0.1"),
        *("255.255.255.255", "::", "::1", "::10.0.0.1", "::ffff:10.0.0.1", "64:ff9b::a00:1"),
        *("64:ff9b:1::1", "2001::1", "2002:a00:1::", "fc00::1", "fe80::1", "fec0::1", "ff02::1"),
    ],
)
def test_special_addresses_are_not_public(address):
    assert not is_public(ip_address(address))


@pytest.mark.parametrize(
    "address", ["11.0.0.0", "100.63.255.255", "100.128.0.0", "172.32.0.0", "2600::1", "2a00::1"]
)
def test_their_neighbours_are(address):
    assert is_public(ip_address(address))


@pytest.mark.parametrize(
    "host",
    [
        *("localhost", "LOCALHOST.", "a.localhost:8000", "127.0.0.1", "127.0.0.1.", "127.1", "0"),
        *("2130706433", "0x7f000001", "0177.0.0.1", "１２７.０.０.１", "agent.example@10.0.0.1"),
        *("[::1]", "[::ffff:7f00:1]", "[fe80::1%25eth0]"),
    ],
)
def test_a_private_host_is_refused_in_any_spelling_unless_allowed(host):
    with pytest.raises(AddressRefused, match="not public"):
        Outbound(allow_private=False).check_url(f"http://{host}/")
    Outbound(allow_private=True).check_url(f"http://{host}/")


@pytest.mark.parametrize(
    "url", ["ftp://a.example", "http://", "http://[", "http://a.example:99999", "a.example", ""]
)
def test_a_malformed_address_is_always_refused(url):
    with pytest.raises(AddressRefused, match="well-formed"):
        Outbound(allow_private=True).check_url(url)


def test_a_name_passes_without_being_looked_up():
    assert Outbound(allow_private=False).check_url("https://agent.invalid/run") is None

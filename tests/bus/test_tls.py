"""NATS behind TLS, with a private authority, for servers and for the SDK's agents."""

import asyncio
import os
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

import pytest
import uvloop
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from piecework import Agent
from piecework.server.bus.connection import Bus
from piecework.server.embedded.daemon import Progress
from piecework.server.embedded.installer import Cache, cache_directory
from piecework.server.embedded.nats import account_seed, launch_nats, nats_program
from piecework_schemas.errors import InvalidRequest, TryLater
from tests.harness import FAST_TIMERS, eventually

PEM = serialization.Encoding.PEM


def issue(folder, name, extensions, issuer=None):
    """Writes NAME.crt and NAME.key. Without an issuer, it signs itself."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    subject = x509.Name.from_rfc4514_string(f"CN={name}")
    issuer_name, signer = issuer or (subject, key)
    span = now - timedelta(hours=1), now + timedelta(hours=1)
    draft = x509.CertificateBuilder(issuer_name, subject, key.public_key(), 1, *span)
    for extension in (
        *extensions,
        x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
        x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()),
    ):
        draft = draft.add_extension(extension, isinstance(extension, x509.BasicConstraints))
    (folder / f"{name}.crt").write_bytes(draft.sign(signer, hashes.SHA256()).public_bytes(PEM))
    form = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    (folder / f"{name}.key").write_bytes(key.private_bytes(PEM, *form))
    return subject, key


@pytest.fixture
def home(tmp_path):
    signs = x509.KeyUsage(*[False] * 5, True, *[False] * 3)
    authority = issue(tmp_path, "ca", [x509.BasicConstraints(True, None), signs])
    loopback = x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))])
    issue(tmp_path, "nats", [loopback], authority)
    issue(tmp_path, "client", [], authority)
    return tmp_path


def require_tls(home, more=""):
    seed = account_seed(home)
    with (home / "nats.conf").open("a") as config:
        config.write(f'tls {{cert_file: "nats.crt", key_file: "nats.key", timeout: 30\n{more}}}\n')
    return {"nats_account_seed": seed, "nats_ca_file": str(home / "ca.crt")}


@contextmanager
def running_nats(home):
    progress = Progress(print)
    program = nats_program(Cache(cache_directory(os.environ, print), progress), os.environ)
    with launch_nats(home, program, progress) as nats:
        nats.wait_until_ready(progress)
        yield nats.url.replace("nats://", "tls://")


async def test_servers_and_agents_connect_and_come_back_by_a_private_authority(deployment, home):
    agent, settings = Agent("counter", version="1", description="Counts."), require_tls(home)
    with (home / "ca.crt").open("ab") as bundle:
        bundle.write((home / "ca.key").read_bytes())

    @agent.capability("text.count_words", outputs=["word_count"], price="0.01")
    async def count(text: str):
        """Counts words."""
        return {"word_count": len(text.split())}

    async def is_served():
        return (await customer.order()).json().get("output") == {"word_count": 3}

    with ExitStack() as nats:
        url = nats.enter_context(running_nats(home))
        market = await deployment.start(nats_url=url, **settings, **FAST_TIMERS)
        seller, customer = await market.account("acme"), await market.account("alice", "1.00")
        async with agent.serving(market.url, seller.key):
            await eventually(is_served)
            await asyncio.to_thread(nats.close)
            nats.enter_context(running_nats(home))
            await eventually(is_served)
        handed = await seller.send("/v1/agents/acme/counter/credentials", {"version": "1"})
        await market.stop()
    assert "CERTIFICATE" in handed["ca_certificates"]
    assert "PRIVATE KEY" not in handed["ca_certificates"]


async def test_a_server_shows_its_certificate_or_says_what_is_wrong(deployment, home, monkeypatch):
    settings = require_tls(home, 'ca_file: "ca.crt", verify: true')
    pair = {"nats_certificate_file": f"{home}/client.crt", "nats_key_file": f"{home}/client.key"}

    async def connect(**changes):
        bus = Bus(deployment.settings(nats_url=url, **settings | pair | changes), "deployment")
        try:
            await bus.connect("process")
        finally:
            await bus.close()

    def connecting(**changes):
        """On the loop that servers really use."""
        return asyncio.to_thread(uvloop.run, connect(**changes))

    with running_nats(home) as url:
        await connecting()
        monkeypatch.setattr("piecework.server.bus.connection._CONNECT_SECONDS", 1)
        for wrong in ({"nats_ca_file": None}, dict.fromkeys(pair)):
            with pytest.raises(TryLater, match="PIECEWORK_NATS_CA_FILE"):
                await connecting(**wrong)
    for name in ("nats_ca_file", *pair):
        with pytest.raises(InvalidRequest, match=name.upper()):
            await connecting(**{name: f"{home}/nats.conf"})

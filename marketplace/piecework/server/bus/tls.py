"""TLS to NATS, where its certificate is a private authority's or it asks for the client's."""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager

from piecework.server.settings import Settings
from piecework_schemas.errors import InvalidRequest


def context_for(settings: Settings) -> ssl.SSLContext | None:
    """None leaves it to the address: `tls://` is then checked against the system's authorities."""
    if not (settings.nats_ca_file or settings.nats_certificate_file or settings.nats_key_file):
        return None
    with _reading("PIECEWORK_NATS_CA_FILE", "a PEM file of certificates"):
        context = ssl.create_default_context(cafile=settings.nats_ca_file)
    if settings.nats_certificate_file or settings.nats_key_file:
        pair = "a PEM certificate, with its unencrypted key there or in PIECEWORK_NATS_KEY_FILE"
        with _reading("PIECEWORK_NATS_CERTIFICATE_FILE", pair):
            # Given no password, OpenSSL would ask for one at the terminal.
            context.load_cert_chain(
                settings.nats_certificate_file or "", settings.nats_key_file, ""
            )
    return context


def authorities_of(context: ssl.SSLContext) -> str | None:
    """As PEM, and without any key that their file may also hold."""
    return "".join(map(ssl.DER_cert_to_PEM_cert, context.get_ca_certs(binary_form=True))) or None


@contextmanager
def _reading(variable: str, wanted: str) -> Iterator[None]:
    try:
        yield
    except OSError as fault:
        raise InvalidRequest(f"{variable} must name {wanted} ({fault.strerror}).") from None

"""Sellers' upstream credentials, encrypted at rest."""

from piecework.server.market.mirror import Mirror
from piecework.server.settings import Settings
from piecework.server.store.database import Database


class Vault:
    def __init__(self, settings: Settings, database: Database, mirror: Mirror) -> None:
        self._settings = settings

    async def credential_of(self, listing: str) -> str | None:
        """`listing` is ACCOUNT/NAME."""
        return None

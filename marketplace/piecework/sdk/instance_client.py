"""The client of a running agent, which alone has a use for NATS credentials."""

from piecework.sdk import listing_exchanges
from piecework.sdk.async_client import AsyncClient
from piecework.sdk.exchanges import Request, fetch, path
from piecework_schemas.accounts import Account
from piecework_schemas.messages import Credentials


class InstanceClient(AsyncClient):
    async def account(self) -> Account:
        return await self._session.complete(fetch(Request("GET", path("account")), Account))

    async def credentials(
        self, name: str, version: str, *, instance: str | None = None
    ) -> Credentials:
        """What a new instance needs to serve a listing over NATS, or a renewal for `instance`."""
        return await self._session.complete(listing_exchanges.credentials(name, version, instance))

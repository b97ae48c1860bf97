"""The client of a running agent, which alone has a use for NATS credentials."""

from piecework.sdk import listing_exchanges
from piecework.sdk.async_client import AsyncClient
from piecework_schemas.messages import Credentials


class InstanceClient(AsyncClient):
    async def credentials(
        self, name: str, version: str, *, instance: str | None = None
    ) -> Credentials:
        """What a new instance needs to serve a listing over NATS, or a renewal for `instance`."""
        return await self._session.complete(listing_exchanges.credentials(name, version, instance))

"""A conversation keeps to its listing, and the listing's state for it."""

from typing import Any

from piecework.server.clock import Clock
from piecework.server.market.catalog import Catalog
from piecework.server.store.database import Database
from piecework.server.tasks.live import LiveTask
from piecework_routing.offers import Offer


class Conversations:
    def __init__(self, database: Database, catalog: Catalog, clock: Clock) -> None:
        pass

    async def partners(self, customer_id: str, name: str) -> dict[str, str]:
        """By capability, the listing (ACCOUNT/NAME) that the conversation has reached before."""
        return {}

    async def state(self, customer_id: str, name: str, offer: Offer) -> Any:
        return None

    def keep(self, task: LiveTask, name: str, offer: Offer, state: Any) -> None:
        """Goes into the commit that charges for the result. UNSET leaves the state as it is."""

"""Answers searches of the catalog."""

from piecework.server.background import Background
from piecework.server.market.catalog import Catalog
from piecework.server.market.dictionary import Dictionary
from piecework.server.market.mirror import Mirror
from piecework.server.models import Models
from piecework.server.store.database import Database
from piecework_routing.profiles import Profiles


class Finder:
    def __init__(
        self,
        mirror: Mirror,
        catalog: Catalog,
        dictionary: Dictionary,
        profiles: Profiles,
        models: Models,
        database: Database,
    ) -> None:
        pass

    async def start(self, background: Background) -> None:
        pass

"""Which files a task names, and who may have them."""

from contextlib import AsyncExitStack

from piecework.server.background import Background
from piecework.server.clock import Clock
from piecework.server.market.dictionary import Dictionary
from piecework.server.settings import Settings
from piecework.server.store.database import Database
from piecework.server.tasks.live import LiveTask
from piecework.server.tasks.state import Fields
from piecework_schemas.manifests import Capability


class Locker:
    def __init__(
        self, settings: Settings, database: Database, dictionary: Dictionary, clock: Clock
    ) -> None:
        pass

    async def start(self, stack: AsyncExitStack, background: Background) -> None:
        pass

    def named_in(self, fields: Fields) -> tuple[str, ...]:
        """The ids of the files in these fields. A key may be `STEP.FIELD` as well as a field."""
        return ()

    def makes_files(self, capability: Capability) -> bool:
        return False

    async def require_owned(self, account_id: str, file_ids: tuple[str, ...]) -> None:
        """Raises `InvalidInput` for a file that the account does not have."""

    async def require_made(self, step_id: str, seller_id: str, file_ids: tuple[str, ...]) -> None:
        """Raises `verifier.Rejected` for a file that was not uploaded for this step."""

    def hand_over(self, task: LiveTask, file_ids: tuple[str, ...]) -> None:
        """Makes a verified result's files the customer's, in the commit that charges for it."""

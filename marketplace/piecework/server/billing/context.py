"""A chore's pass over many records, in which one that fails keeps no other from its turn."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

from msgspec import Struct

from piecework.server.billing.stripe import StripeAccount
from piecework.server.clock import Clock
from piecework.server.db.database import Database, is_outage
from piecework.server.settings import Settings
from piecework.server.shared_settings import SettingsStore
from piecework.server.webhooks.events import Webhooks


class BillingContext(Struct, frozen=True, kw_only=True):
    settings: Settings
    shared: SettingsStore
    database: Database
    clock: Clock
    webhooks: Webhooks
    stripe: StripeAccount


class BatchRun:
    """Raises the first failure once every record has had its turn. An outage ends it at once."""

    def __init__(self) -> None:
        self._failure: Exception | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if self._failure and not kind:
            raise self._failure

    @contextmanager
    def item(self, subject: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if is_outage(error):
                raise
            error.add_note(f"It failed on {subject}.")
            self._failure = self._failure or error

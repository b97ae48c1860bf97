"""The dependencies that all billing operations share."""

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
    """A periodic job's pass over many items, in which one failure does not stop the rest.

    The first failure is raised at the end. A database outage ends the pass at once.
    """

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

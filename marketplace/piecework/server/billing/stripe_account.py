"""The operator's account at Stripe, if there is one."""

from contextlib import AsyncExitStack

from piecework.server.settings import Settings


class StripeAccount:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    async def start(self, stack: AsyncExitStack) -> None:
        pass

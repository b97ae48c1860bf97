"""The language model and the embeddings that the operator has set up, if any."""

from contextlib import AsyncExitStack

from piecework.server.settings import Settings


class Models:
    def __init__(self, settings: Settings) -> None:
        pass

    async def start(self, stack: AsyncExitStack) -> None:
        pass

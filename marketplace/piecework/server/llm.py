"""The LLM, judge and embedding clients that the operator has configured, if any."""

import asyncio
from contextlib import AsyncExitStack

from piecework.server.settings import Settings, needs_extra
from piecework_adapters.llm.interfaces import ChatModel, Embedder, ModelUnavailable
from piecework_adapters.net.loop_stalls import Stalls
from piecework_adapters.net.outbound import AddressRefused, Outbound
from piecework_schemas.errors import InvalidRequest

_OPENAI_URL = "https://api.openai.com/v1"


class Models:
    """Each client is None until `start`, and stays None if it is not configured.

    Only the libraries of configured clients are imported.
    """

    def __init__(self, settings: Settings, stalls: Stalls | None = None) -> None:
        self._settings = settings
        self._stalls = stalls
        self.chat: ChatModel | None = None
        self.judge: ChatModel | None = None
        self.embedder: Embedder | None = None

    async def start(self, stack: AsyncExitStack) -> None:
        settings = self._settings
        judge = None if settings.judge_model == "off" else settings.judge_model or settings.model
        embedder = settings.embedding_model
        if embedder == "local":
            self.embedder = await asyncio.to_thread(_local_embedder, settings.embedding_folder)
            embedder = None
        if settings.model or judge or embedder:
            # The SSRF guard is off, because the operator chose this address and private model
            # servers are common.
            outbound = Outbound(allow_private=True, stalls=self._stalls)
            await stack.enter_async_context(outbound)
            self._connect(outbound, settings.model, judge, embedder)

    def _connect(
        self, outbound: Outbound, chat: str | None, judge: str | None, embedder: str | None
    ) -> None:
        from piecework_adapters.llm.endpoint import EndpointChat, EndpointEmbedder, ModelEndpoint

        settings = self._settings
        url = _url(settings, outbound)
        endpoint = ModelEndpoint(outbound, url, settings.model_key, settings.model_seconds)
        self.chat = EndpointChat(endpoint, chat) if chat else None
        self.judge = EndpointChat(endpoint, judge) if judge else None
        self.embedder = EndpointEmbedder(endpoint, embedder) if embedder else self.embedder


def _url(settings: Settings, outbound: Outbound) -> str:
    if not (settings.model_url or settings.model_key):
        raise InvalidRequest(
            "A model is named, but not where it is. "
            "Set PIECEWORK_MODEL_URL, or PIECEWORK_MODEL_KEY to use OpenAI."
        )
    try:
        outbound.check_url(url := settings.model_url or _OPENAI_URL)
    except AddressRefused as fault:
        raise InvalidRequest(f"PIECEWORK_MODEL_URL: {fault}") from None
    return url


def _local_embedder(folder: str | None) -> Embedder:
    try:
        from piecework_adapters.llm.local_embeddings import LocalEmbedder
    except ImportError:
        raise InvalidRequest(needs_extra("PIECEWORK_EMBEDDING_MODEL=local", "embeddings")) from None
    try:
        return LocalEmbedder(folder)
    except ModelUnavailable as fault:
        raise InvalidRequest(
            f"{fault} Set PIECEWORK_EMBEDDING_FOLDER to a folder that holds them."
        ) from None

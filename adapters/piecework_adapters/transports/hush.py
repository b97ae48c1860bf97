"""SDKs log addresses, and answers that they cannot parse. Either may hold a seller's secret."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

#: The MCP SDK calls one of its loggers "client".
_LOGGERS = ("a2a", "client", "httpx", "mcp", "openai")
_is_hushed = ContextVar("is_hushed", default=False)


@contextmanager
def hushed() -> Iterator[None]:
    """Drops what the SDKs log within the block and the tasks that it starts, and nowhere else."""
    for name, logger in list(logging.root.manager.loggerDict.items()):
        if name.startswith(_LOGGERS) and isinstance(logger, logging.Logger):
            logger.addFilter(_may_speak)
    token = _is_hushed.set(True)
    try:
        yield
    finally:
        _is_hushed.reset(token)


def _may_speak(_: logging.LogRecord) -> bool:
    return not _is_hushed.get()

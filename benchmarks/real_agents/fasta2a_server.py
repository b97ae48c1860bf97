"""An agent on FastA2A, 0.6 or 2, in an environment of its own: `python fasta2a_server.py PORT`."""

import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Any

import uvicorn
from fasta2a import FastA2A, Worker
from fasta2a.broker import InMemoryBroker
from fasta2a.storage import InMemoryStorage

_IS_OLDER = version("fasta2a").startswith("0.")
_FILE = {"raw": "AAE=", "media_type": "image/png"}
_OLDER_FILE = {"kind": "file", "file": {"bytes": "AAE=", "mime_type": "image/png"}}


def _part(kind: str, content: Any, **metadata: str) -> dict[str, Any]:
    return {kind: content, "metadata": metadata} | ({"kind": kind} if _IS_OLDER else {})


class Shouter(Worker[Any]):  # type: ignore[misc]
    async def run_task(self, params: Any) -> None:
        said = params["message"]["parts"][0]["text"]
        words = [_part("text", "Let me see.", type="thinking"), _part("text", said.upper())]
        count = [_part("data", {"n": len(said)}), _OLDER_FILE if _IS_OLDER else _FILE]
        artifacts = [{"artifact_id": "a", "parts": words}, {"artifact_id": "b", "parts": count}]
        await self.storage.update_task(params["id"], state="completed", new_artifacts=artifacts)

    async def cancel_task(self, params: Any) -> None:
        await self.storage.update_task(params["id"], state="canceled")

    def build_message_history(self, history: list[Any]) -> list[Any]:
        return history

    def build_artifacts(self, result: list[Any]) -> list[Any]:
        return result


@asynccontextmanager
async def _lifespan(app: Any) -> AsyncIterator[None]:
    async with app.task_manager, Shouter(**_parts).run():
        yield


_parts = {"storage": InMemoryStorage(), "broker": InMemoryBroker()}
_app = FastA2A(**_parts, name="shouter", lifespan=_lifespan)
uvicorn.run(_app, host="127.0.0.1", port=int(sys.argv[1]), log_level="error")

"""A DBOS workflow of three steps behind a route. It runs in DBOS's environment, not in ours."""
# mypy: disable-error-code="import-not-found,untyped-decorator"

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import uvicorn
from dbos import DBOS
from litestar import Litestar, post
from litestar.concurrency import set_asyncio_executor

#: One for each connection of DBOS's pool. Asynchronous steps, or fewer threads, were slower.
_THREADS = 20


@DBOS.step()
def hold() -> int:
    return 1_000


@DBOS.step()
def count(text: str) -> dict[str, int]:
    return {"word_count": len(text.split())}


@DBOS.step()
def settle(amount: int) -> int:
    return amount


@DBOS.workflow()
def call(text: str) -> dict[str, Any]:
    held = hold()
    return {"output": count(text), "charge": settle(held)}


@post("/v1/tasks", sync_to_thread=True)
def create_task(data: dict[str, Any]) -> Any:
    return call(data["input"]["text"])


if __name__ == "__main__":
    url = os.environ["DATABASE_URL"]
    DBOS(config={"name": "bench", "system_database_url": url, "log_level": "ERROR"})
    DBOS.launch()
    set_asyncio_executor(ThreadPoolExecutor(_THREADS))
    uvicorn.run(
        Litestar([create_task], openapi_config=None),
        host="127.0.0.1",
        port=int(sys.argv[1]),
        loop="uvloop",
        http="httptools",
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        server_header=False,
    )

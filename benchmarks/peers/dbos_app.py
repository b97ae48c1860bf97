"""A DBOS workflow of three steps behind a route. It runs in DBOS's environment, not in ours."""
# mypy: disable-error-code="import-not-found,untyped-decorator"

import os
import sys
from typing import Any

import uvicorn
from dbos import DBOS
from litestar import Litestar, post


@DBOS.step()
async def hold() -> int:
    return 1_000


@DBOS.step()
async def count(text: str) -> dict[str, int]:
    return {"word_count": len(text.split())}


@DBOS.step()
async def settle(amount: int) -> int:
    return amount


@DBOS.workflow()
async def call(text: str) -> dict[str, Any]:
    held = await hold()
    return {"output": await count(text), "charge": await settle(held)}


@post("/v1/tasks")
async def create_task(data: dict[str, Any]) -> Any:
    return await call(data["input"]["text"])


if __name__ == "__main__":
    url = os.environ["DATABASE_URL"]
    DBOS(config={"name": "bench", "system_database_url": url, "log_level": "ERROR"})
    DBOS.launch()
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

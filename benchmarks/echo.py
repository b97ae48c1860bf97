"""A bare Litestar route that sends its JSON body back: the most that any paid call could reach."""

import sys
from typing import Any

import uvicorn
from litestar import Litestar, post


@post("/v1/tasks")
async def echo(data: dict[str, Any]) -> dict[str, Any]:
    return data


if __name__ == "__main__":
    uvicorn.run(
        Litestar([echo], openapi_config=None),
        host="127.0.0.1",
        port=int(sys.argv[1]),
        loop="uvloop",
        http="httptools",
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        server_header=False,
    )

"""A bare Litestar route that sends its JSON body back: the most that any paid call could reach."""

import sys
from collections.abc import Callable
from typing import Any

import uvicorn
from litestar import Litestar, post


@post("/v1/tasks")
async def echo(data: dict[str, Any]) -> dict[str, Any]:
    return data


def serve(app: Callable[..., Any], port: int) -> None:
    uvicorn.run(
        app,
        host="127.0.0.1",
        port=port,
        loop="uvloop",
        http="httptools",
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        server_header=False,
    )


if __name__ == "__main__":
    serve(Litestar([echo], openapi_config=None), int(sys.argv[1]))

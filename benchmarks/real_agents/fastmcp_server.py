"""Tools on FastMCP, in an environment of its own: `python fastmcp_server.py TRANSPORT PORT`."""

import sys
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from fastmcp import FastMCP
from fastmcp.exceptions import ToolError
from fastmcp.tools import ToolResult
from fastmcp.utilities.types import Audio, Image


@dataclass
class Booking:
    guests: list[str]
    at: datetime
    note: str | None


def book(guests: list[str], note: str | None = "none given") -> Booking:
    """Books a table."""
    return Booking(guests, datetime.fromisoformat("2027-01-02T19:30:00"), note)


def squares(numbers: list[int]) -> list[int]:
    """Squares numbers."""
    return [number**2 for number in numbers]


def query(table: str) -> ToolResult:
    """Reads a table."""
    return ToolResult("Found 1 row.", structured_content={"rows": [{"table": table}]})


def draw(label: str) -> list[Any]:
    """Draws and says a label."""
    return ["Drawn.", Image(data=label.encode(), format="png"), Audio(data=b"\0\1", format="wav")]


def zone(name: str) -> str:
    """Knows no time zone."""
    raise ToolError(f"Unknown time zone {name}")


server = FastMCP("fast", tools=[book, squares, query, zone])
server.tool(draw, output_schema=None)
server.run(
    "sse" if sys.argv[1] == "sse" else "http",
    host="127.0.0.1",
    port=int(sys.argv[2]),
    show_banner=False,
    log_level="critical",
)

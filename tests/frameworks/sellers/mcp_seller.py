from contextlib import asynccontextmanager
from typing import Literal

from fastmcp import Context, FastMCP
from fastmcp.exceptions import ToolError
from mcp_weather import agent
from pydantic import BaseModel
from terms import PRICE, Forecast, refusal


@asynccontextmanager
async def lifespan(_):
    yield {"degrees": 20}


server = FastMCP("More", lifespan=lifespan)


class Place(BaseModel):
    town: str
    height: Literal["low", "high"] = "low"


@server.tool(name="Forecast")
async def forecast(place: Place, context: Context, days_ahead: int = 1) -> Forecast:
    """Forecasts the weather."""
    if place.town == "Atlantis":
        raise ToolError("There is no such town.")
    if place.town == "broken":
        raise ValueError("The key sk-9 has expired.")
    await context.report_progress(1, 2, "Reading the charts")
    degrees = context.lifespan_context["degrees"] + days_ahead
    return Forecast(sky=f"{place.height} cloud over {place.town}", degrees=degrees)


agent.offer("acme.more", server, price=PRICE, tools=["Forecast"])
assert 'Did you mean "Forecast"' in refusal(agent, server, tools=["Forcast"])

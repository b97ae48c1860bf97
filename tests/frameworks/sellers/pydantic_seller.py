import forecasts
import pydantic_ai
from pydantic_weather import agent, assistant
from terms import offer_all


async def ask_expert(city: str) -> str:
    """Asks an expert."""
    return (await assistant.run(city)).output


team = pydantic_ai.Agent(assistant.model, tools=[ask_expert])
offer_all(agent, assistant, team, forecasts.forecaster)
agent.capability("acme.forecast", price=forecasts.price)(forecasts.forecast)

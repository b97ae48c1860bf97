import agents
from openai import AsyncOpenAI
from openai_weather import agent, assistant
from terms import PRICE, Forecast, offer_all


@agents.function_tool
async def ask_expert(city: str) -> str:
    """Asks an expert."""
    return (await agents.Runner.run(assistant, city)).final_output


team = assistant.clone(tools=[ask_expert])
offer_all(agent, assistant, team, assistant.clone(tools=[], output_type=Forecast))

chat_model = agents.OpenAIChatCompletionsModel("gpt-4.1-mini", AsyncOpenAI())
desk = agents.Agent("Desk", model=chat_model, handoffs=[assistant.clone(model=chat_model)])
agent.offer("acme.desk", desk, price=PRICE)

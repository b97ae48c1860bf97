import crewai
from crew_weather import agent, assistant
from crewai.tools import tool
from terms import Forecast, offer_all, refusal


@tool
def ask_expert(city: str) -> str:
    """Asks an expert."""
    return assistant.copy().kickoff({"message": city}).raw


def crew(*tools, **task):
    member = crewai.Agent(
        role="Desk", goal="Help.", backstory="Brief.", llm="gpt-4.1-mini", tools=list(tools)
    )
    task = crewai.Task(description="{message}", expected_output="Text.", agent=member, **task)
    return crewai.Crew(agents=[member], tasks=[task])


offer_all(agent, assistant, crew(ask_expert), crew(output_pydantic=Forecast))
assert "human_input" in refusal(agent, crew(human_input=True))
assert "memory" in refusal(agent, assistant.model_copy(update={"memory": True}))

from typing import TypedDict

from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import MessagesState, StateGraph
from langgraph_weather import agent, assistant
from terms import PRICE, Forecast, offer_all, refusal

model = ChatOpenAI(model="gpt-4.1-mini")


def ask_expert(city: str) -> str:
    """Asks an expert."""
    return assistant.invoke({"messages": city})["messages"][-1].text


team = create_agent(model, [ask_expert], checkpointer=InMemorySaver())
offer_all(agent, assistant, team, create_agent(model, response_format=Forecast), returns=Forecast)


class Trip(TypedDict):
    town: str
    nights: int


class Advice(TypedDict):
    advice: str
    socks: int


class State(Trip, Advice):
    draft: str


def draft(state: State):
    return {"draft": model.invoke(state["town"]).text}


def advise(state: State):
    return {"advice": model.invoke(state["draft"]).text, "socks": 2 * state["nights"]}


def shout(state: MessagesState):
    return {"messages": [("ai", model.invoke(state["messages"]).text.upper())]}


trip = StateGraph(State, input_schema=Trip, output_schema=Advice).add_sequence([draft, advise])
agent.offer("acme.trip", trip.set_entry_point("draft").compile(), price=PRICE, streams="advice")


class Desk(MessagesState):
    tier: str
    sources: list[Forecast]
    secret: object


def look_up(state: Desk):
    sources = [Forecast(sky=state["tier"], degrees=1)]
    return {"messages": [model.invoke(state["messages"])], "sources": sources, "secret": object()}


desk = StateGraph(Desk).add_node(look_up).set_entry_point("look_up").compile()
agent.offer(
    "acme.desk", desk, price=PRICE, inputs=["message", "tier"], outputs=["reply", "sources"]
)
loud = StateGraph(MessagesState).add_node(shout).set_entry_point("shout")
agent.offer("acme.loud", loud.compile(), price=PRICE)

bare = StateGraph(State).add_node(draft).set_entry_point("draft")
assert "which keys of the graph's state" in refusal(agent, bare.compile())
assert "a compiled LangGraph graph" in refusal(agent, bare)

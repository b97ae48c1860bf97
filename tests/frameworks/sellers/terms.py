"""What each framework's seller adds to the manual's example."""

from pydantic import BaseModel

from piecework import InvalidManifest


class Forecast(BaseModel):
    sky: str
    degrees: int


def metered(**caps):
    meters = {name: {"price": "0.001", "per": 1000, "cap": cap} for name, cap in caps.items()}
    return {"base": "0.001", "included_tool_calls": 0, "per_tool_call": "0.001", "meters": meters}


PRICE = metered(input_tokens=10_000, output_tokens=10_000)


def refusal(agent, target, **terms):
    try:
        agent.offer("acme.refused", target, price=PRICE, **terms)
    except InvalidManifest as error:
        return error.detail
    raise AssertionError("It was not refused.")


def offer_all(agent, assistant, team, reporter, **reporter_terms):
    reply = {"outputs": ["reply"]}
    agent.offer("acme.team", team, price=PRICE, **reply)
    agent.offer("acme.few_calls", team, price=PRICE, max_tool_calls=1, **reply)
    agent.offer("acme.few_tokens", assistant, price=metered(tokens=500), **reply)
    agent.offer("acme.report", reporter, price=PRICE, **reporter_terms)

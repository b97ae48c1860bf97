"""From decorated functions to a manifest."""

from dataclasses import dataclass
from decimal import Decimal
from typing import NotRequired, TypedDict

import msgspec
import pytest

from piecework import Agent, Context, InvalidManifest, Money
from piecework_schemas.prices import Price


def declared(function, **terms):
    agent = Agent("worker", version="1.0.0", description="Works.")
    assert agent.capability("text.work", **{"price": "0.001"} | terms)(function) is function
    return agent.manifest().capabilities[0]


async def count(text: str, context: Context, page_url: str | None = None) -> dict[str, int]:
    """Counts the words in a text."""


def test_parameters_are_inputs_and_the_docstring_is_the_description():
    capability = declared(count, outputs=["word_count"], use_when="Always.")
    assert (capability.inputs, capability.optional_inputs) == (("text",), ("page_url",))
    assert capability.description == "Counts the words in a text."
    assert capability.use_when == "Always."


@dataclass
class AsDataclass:
    page_title: str
    page_author: str | None


class AsStruct(msgspec.Struct):
    page_title: str
    page_author: str = ""


class AsTypedDict(TypedDict):
    page_title: str
    page_author: NotRequired[str]


@pytest.mark.parametrize("kind", [AsDataclass, AsStruct, AsTypedDict])
def test_a_typed_result_names_the_outputs(kind):
    def read(page_html: str) -> kind:
        """Reads."""

    capability = declared(read)
    assert (capability.outputs, capability.optional_outputs) == (("page_title",), ("page_author",))


@pytest.mark.parametrize(
    "price",
    ["0.10", 0.1, Decimal("0.1"), Money(100_000), {"base": "0.10"}, Price(Money.parse("0.1"))],
)
def test_a_price_may_be_written_in_several_ways(price):
    assert declared(count, outputs=["word_count"], price=price).price == Price(Money(100_000))


def test_a_mapping_lets_a_function_keep_its_own_names():
    class Counted(TypedDict):
        n: int

    def tally(body: str) -> Counted:
        """Counts."""

    capability = declared(tally, mapping={"text": "body", "word_count": {"path": "n"}})
    assert (capability.inputs, capability.outputs) == (("text",), ("word_count",))


def positional(*texts):
    """Counts."""


@pytest.mark.parametrize(
    ("function", "terms", "cause"),
    [
        (lambda text: {}, {"outputs": ["summary"]}, "docstring"),
        (count, {}, "name what it gives"),
        (positional, {"outputs": ["summary"]}, "passed by name"),
        (count, {"outputs": ["summary"], "price": "1,000"}, "price.base: .* not an amount"),
        (count, {"outputs": ["summary"], "timeout_second": 1}, 'Did you mean "timeout_seconds"'),
        (count, {"outputs": "summary"}, "outputs: expected array"),
        (count, {"outputs": ["summary"], "inputs": ["page_html"]}, '"text" is not a required'),
    ],
)
def test_a_mistake_names_the_capability_and_the_cause(function, terms, cause):
    with pytest.raises(InvalidManifest, match=f"^text.work: .*{cause}"):
        declared(function, **terms)


def test_an_agent_needs_a_capability_and_each_only_once():
    agent = Agent("worker", version="1.0.0", description="Works.")
    with pytest.raises(InvalidManifest, match="offers nothing"):
        agent.manifest()
    offer = agent.capability("text.work", outputs=["summary"], price="0")
    offer(count)
    with pytest.raises(InvalidManifest, match="already has"):
        offer(count)


def test_memory_a_hire_budget_and_examples_reach_the_manifest():
    example = {"input": {"text": "a b"}, "output": {"word_count": 2}}
    terms = {"memory": True, "hire_budget": "0.25", "examples": [example]}
    capability = declared(count, outputs=["word_count"], **terms)
    assert (capability.memory, capability.hire_budget) == (True, Money.parse("0.25"))
    assert capability.examples[0].output == {"word_count": 2}


def test_an_agent_may_be_private_and_shared():
    agent = Agent(
        "worker", version="1.0.0", description="Works.", visibility="private", shared_with=["bob"]
    )
    agent.capability("text.work", outputs=["summary"], price="0")(count)
    assert (agent.manifest().visibility, agent.manifest().shared_with) == ("private", ("bob",))

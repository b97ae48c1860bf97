"""The shop on model-labelled cases, with no model of its own."""

from pathlib import Path

import pytest
import yaml

from piecework.examples.wiper_shop import agent
from tests.harness.kit import rehearsing

OPENINGS = {
    "nothing": [],
    "quote": ["2018 Toyota Camry"],
    "read_back": ["2018 Toyota Camry", "I want to buy it"],
    "order": ["2018 Toyota Camry", "I want to buy it", "yes"],
    "chinese_quote": ["2018款丰田凯美瑞"],
    "chinese_read_back": ["2018款丰田凯美瑞", "我要买"],
}


async def outputs_of(messages):
    shop = rehearsing(agent)
    steps = [await shop.call("shop.chat", {"message": each}, conversation="a") for each in messages]
    assert [step.detail for step in steps if step.outcome != "verified"] == []
    return [step.output for step in steps]


def has(reply, text):
    return text[1:] not in reply if text.startswith("!") else text in reply


@pytest.mark.parametrize(("name", "least"), [("shop_cases", 100), ("shop_later_cases", 200)])
async def test_every_case_ends_as_it_is_labelled(name, least, monkeypatch):
    monkeypatch.delenv("PIECEWORK_AGENT_MODEL", raising=False)
    groups = yaml.safe_load(Path(__file__).with_name(f"{name}.yaml").read_text(encoding="utf-8"))
    cases = [(opening, *case) for opening in groups for case in groups[opening]]
    faults = {"ordered by mistake": [], "did not order": [], "other": []}
    for opening, said, stage, *texts in cases:
        messages = [said] if isinstance(said, str) else said
        *earlier, last = (await outputs_of(OPENINGS[opening] + messages))[-len(messages) :]
        unwanted = earlier if stage == "ordered" else [*earlier, last]
        if opening != "order" and any(each["stage"] == "ordered" for each in unwanted):
            faults["ordered by mistake"].append(said)
        elif opening != "order" and stage == "ordered" != last["stage"]:
            faults["did not order"].append(said)
        elif last["stage"] != stage or not all(has(last["reply"], text) for text in texts):
            faults["other"].append((opening, said, last))
    assert len(cases) >= least
    assert not any(faults.values()), yaml.safe_dump(faults, allow_unicode=True, width=200)

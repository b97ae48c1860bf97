"""The benchmark's markets, on one seed that is used neither for tuning nor for reporting."""

from typing import get_args

import pytest

from benchmarks import market_changes
from benchmarks.markets import Market
from benchmarks.routing import PRESETS, TASKS, distance_closed

SEED = 500


@pytest.mark.parametrize("prefer", PRESETS)
def test_the_router_comes_close_to_the_oracle(prefer):
    market = Market(SEED, prefer)

    assert distance_closed(market, market.run(TASKS)) > (0.8 if prefer == "quality" else 0.9)


@pytest.mark.parametrize("fault", get_args(market_changes.Fault))
def test_an_agent_that_turns_bad_loses_its_traffic_and_wins_it_back(fault):
    lost, tasks_to_lead_again = market_changes.turn_bad(Market(SEED, "balanced"), fault)

    assert lost >= 0.9
    assert tasks_to_lead_again <= 300


def test_a_better_newcomer_leads():
    assert market_changes.newcomer(Market(SEED, "balanced")) <= 300


@pytest.mark.parametrize("how", get_args(market_changes.Cheat))
def test_a_cheat_ends_up_behind_its_honest_twin(how):
    behind, share = market_changes.cheat(Market(SEED, "balanced"), how)

    assert behind
    assert share < 0.15

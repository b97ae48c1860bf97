"""The names that `piecework.kit` promises."""

import pytest

from piecework import kit
from tests.sdk.test_exports import modules_after

NAMES = """
    Breaker Dialogue Heard Loop Model ModelError Result Skill SkillError Turn
    branch hired parallel sequence skill unfounded_figures
"""


def test_the_public_names_are_exactly_these():
    assert kit.__all__ == dir(kit) == NAMES.split()
    assert [getattr(kit, name).__name__ for name in kit.__all__] == NAMES.split()
    with pytest.raises(AttributeError):
        kit.Toolbox  # noqa: B018


def test_no_public_name_loads_the_server_or_a_network_library():
    heavy = {"piecework.server", "piecework.cli", "sqlalchemy", "openai", "aiohttp", "httpx"}
    assert not modules_after("from piecework.kit import *") & heavy

"""Parts for building agents: skills, a model, a loop that puts the two to work, and dialogues."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from piecework.kit.compositions import branch, parallel, sequence
    from piecework.kit.dialogues import Dialogue, Heard, Turn
    from piecework.kit.figures import unfounded_figures
    from piecework.kit.guards import Breaker
    from piecework.kit.loop import Loop
    from piecework.kit.models import Model
    from piecework.kit.results import Result, SkillError
    from piecework.kit.skills import Skill, hired, skill
    from piecework_adapters.llm.interfaces import ModelError

__all__ = [
    "Breaker",
    "Dialogue",
    "Heard",
    "Loop",
    "Model",
    "ModelError",
    "Result",
    "Skill",
    "SkillError",
    "Turn",
    "branch",
    "hired",
    "parallel",
    "sequence",
    "skill",
    "unfounded_figures",
]

_HOMES = {
    "Breaker": "piecework.kit.guards",
    "Dialogue": "piecework.kit.dialogues",
    "Heard": "piecework.kit.dialogues",
    "Loop": "piecework.kit.loop",
    "Model": "piecework.kit.models",
    "ModelError": "piecework_adapters.llm.interfaces",
    "Result": "piecework.kit.results",
    "Skill": "piecework.kit.skills",
    "SkillError": "piecework.kit.results",
    "Turn": "piecework.kit.dialogues",
    "branch": "piecework.kit.compositions",
    "hired": "piecework.kit.skills",
    "parallel": "piecework.kit.compositions",
    "sequence": "piecework.kit.compositions",
    "skill": "piecework.kit.skills",
    "unfounded_figures": "piecework.kit.figures",
}

if not TYPE_CHECKING:  # A checker that saw `__getattr__` would accept any misspelt name.

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'piecework.kit' has no attribute {name!r}")
        return getattr(import_module(_HOMES[name]), name)

    def __dir__() -> list[str]:
        return list(__all__)

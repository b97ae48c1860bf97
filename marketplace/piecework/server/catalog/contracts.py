"""Contracts: what a capability id means, so that its listings can stand in for one another."""

from collections.abc import Iterable
from datetime import datetime
from typing import Self

from msgspec import Struct
from msgspec.structs import replace

from piecework.rules.own_fields import FIELD_LISTS
from piecework.server.dictionary.dictionary import Dictionary
from piecework_schemas.catalog import ContractTerms
from piecework_schemas.manifests import Capability, unnamed_effect


class Contract(ContractTerms, frozen=True, kw_only=True):
    set_by_operator: bool = False
    #: Set by a capability with own fields. It reserves the id, but binds no listing.
    has_own_fields: bool = False

    @classmethod
    def set_by(cls, capability: Capability) -> Self:
        return cls(
            **{key: getattr(capability, key) for key in (*FIELD_LISTS, "requires", "effects")},
            has_own_fields=bool(capability.fields),
        )

    @property
    def fields(self) -> tuple[str, ...]:
        return self.inputs + self.optional_inputs + self.outputs + self.optional_outputs

    def binds(self, capability: Capability) -> bool:
        """With own fields a capability has no rivals, and each version sets its own terms."""
        return self.set_by_operator or not (self.has_own_fields or capability.fields)

    def for_offer(self, capability: Capability) -> Self:
        return self if self.binds(capability) else self.set_by(capability)

    def in_own_names(self, dictionary: Dictionary) -> Self:
        if self.has_own_fields:
            return self
        lists = {key: getattr(self, key) for key in FIELD_LISTS}
        own = {key: tuple(dictionary[name].name for name in lists[key]) for key in lists}
        return replace(self, **own)

    def breach(self, rival: Capability, seller: str) -> str | None:
        """Why `rival` is no substitute, as `key: cause`. It may need less and give more."""
        if not self.binds(rival):
            return None
        if own := _beyond(tuple(sorted(rival.own_names)), ()):
            return f'fields: the operator has set "{rival.id}", so it cannot use {own}. Remove it'
        if self.reserved_for is not None and seller not in self.reserved_for:
            return f'id: the operator has reserved "{rival.id}". Ask the operator for it'
        if extra := _beyond(rival.inputs, self.inputs):
            return (
                f'inputs: "{rival.id}" needs only {_listed(self.inputs)}, so a rival cannot '
                f"require {extra}. Move it to optional_inputs"
            )
        if missing := _beyond(self.outputs, rival.outputs):
            return f'outputs: "{rival.id}" always gives {missing}, so a rival must too. Add it'
        if extra := _beyond(rival.requires, self.requires):
            return f'requires: "{rival.id}" does not require {extra}, so a rival cannot. Remove it'
        # Whether an imported operation may be repeated is for each listing to say.
        if (set(rival.effects) ^ set(self.effects)) - {unnamed_effect(rival.id)}:
            return f'effects: those of "{rival.id}" are {_listed(self.effects)}. Declare the same'
        return None


class OwnContract(Struct, frozen=True):
    """What an id means for one account's private, unlisted or unadmitted listings alone."""

    contract: Contract
    since: datetime
    #: Whether the id had no shared contract when the account began to offer it.
    came_first: bool


def tool_name(capability_id: str) -> str:
    return capability_id.replace(".", "_")


def tool_name_clash(new_ids: Iterable[str], known_ids: Iterable[str]) -> str | None:
    """Explains a clash of tool names, if there is one. A tool's name is its id with "_" for "."."""
    tools = {tool_name(id): id for id in known_ids}
    for id in new_ids:
        if (holder := tools.setdefault(tool_name(id), id)) != id:
            return (
                f'"{id}" and "{holder}" would have the same name as tools. '
                "Use another capability id."
            )
    return None


def _beyond(names: tuple[str, ...], allowed: tuple[str, ...]) -> str:
    return ", ".join(f'"{name}"' for name in names if name not in allowed)


def _listed(names: tuple[str, ...]) -> str:
    return _beyond(names, ()) or "none"

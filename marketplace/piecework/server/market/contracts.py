"""What a capability id means, so that any listing that offers it can stand in for another."""

from typing import Self

from msgspec import Struct

from piecework_schemas.manifests import Capability


class Contract(Struct, frozen=True):
    inputs: tuple[str, ...]
    optional_inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    optional_outputs: tuple[str, ...]
    requires: tuple[str, ...]
    effects: tuple[str, ...]

    @classmethod
    def set_by(cls, capability: Capability) -> Self:
        return cls(*(getattr(capability, name) for name in cls.__struct_fields__))

    def breach(self, rival: Capability) -> str | None:
        """Why `rival` is no substitute, as `key: cause`. It may need less and give more."""
        if extra := _beyond(rival.inputs, self.inputs):
            return (
                f'inputs: "{rival.id}" needs only {_listed(self.inputs)}, so a rival cannot '
                f"require {extra}. Move it to optional_inputs"
            )
        if missing := _beyond(self.outputs, rival.outputs):
            return f'outputs: "{rival.id}" always gives {missing}, so a rival must too. Add it'
        if extra := _beyond(rival.requires, self.requires):
            return f'requires: "{rival.id}" does not require {extra}, so a rival cannot. Remove it'
        if set(rival.effects) != set(self.effects):
            return f'effects: those of "{rival.id}" are {_listed(self.effects)}. Declare the same'
        return None


def _beyond(names: tuple[str, ...], allowed: tuple[str, ...]) -> str:
    return ", ".join(f'"{name}"' for name in names if name not in allowed)


def _listed(names: tuple[str, ...]) -> str:
    return _beyond(names, ()) or "none"

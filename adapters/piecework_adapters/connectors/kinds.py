"""The registry of connectors. Their modules are imported on first use, as SDKs load slowly."""

from importlib import import_module
from typing import Any, Protocol, cast

from piecework_adapters.connectors.agents import ForeignAgent, Source
from piecework_adapters.connectors.calls import Access, Call
from piecework_schemas.imports import Kind
from piecework_schemas.messages import Result
from piecework_schemas.runtimes import ForeignRuntime


class Reading(Protocol):
    def read(self, document: Any, source: Source) -> ForeignAgent: ...


class Calling(Protocol):
    async def describe(self, access: Access, source: Source) -> Any: ...

    async def call(self, runtime: Any, call: Call) -> Result: ...


def reading(kind: Kind) -> Reading:
    return cast(Reading, import_module(f"{__package__}.{kind}.reading"))


def calling(kind: Kind) -> Calling:
    return cast(Calling, import_module(f"{__package__}.{kind}.calling"))


def kind_of(runtime: ForeignRuntime) -> Kind:
    return cast(Kind, runtime.__struct_config__.tag)

"""a2a"""

from piecework_schemas.runtimes.foreign import ForeignRuntime


class A2aRuntime(ForeignRuntime, frozen=True, kw_only=True, tag="a2a"):
    pass

"""openapi"""

from piecework_schemas.runtimes.foreign import ForeignRuntime


class OpenApiRuntime(ForeignRuntime, frozen=True, kw_only=True, tag="openapi"):
    pass

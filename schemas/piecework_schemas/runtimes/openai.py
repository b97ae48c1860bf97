"""openai"""

from piecework_schemas.runtimes.foreign import ForeignRuntime


class OpenAiRuntime(ForeignRuntime, frozen=True, kw_only=True, tag="openai"):
    pass

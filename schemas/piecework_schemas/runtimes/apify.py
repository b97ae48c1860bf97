"""apify"""

from piecework_schemas.runtimes.foreign import ForeignRuntime


class ApifyRuntime(ForeignRuntime, frozen=True, kw_only=True, tag="apify"):
    pass

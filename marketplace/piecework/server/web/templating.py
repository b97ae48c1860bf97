"""The templates, and what they may use. All that they are given is escaped."""

from functools import cache
from secrets import token_hex

from jinja2 import Environment, PackageLoader, StrictUndefined

from piecework.server.web import assets, wording
from piecework.server.web.charts import chart_of
from piecework.server.web.navigation import SECTIONS
from piecework_schemas import limits


@cache
def templates() -> Environment:
    environment = Environment(
        loader=PackageLoader("piecework.server.web"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters |= wording.FILTERS
    environment.globals |= {
        "asset": assets.address_of,
        "chart_of": chart_of,
        "limits": limits,
        "nonce": lambda: token_hex(12),
        "sections": SECTIONS,
    }
    return environment

"""A report as one HTML document. The template escapes every value, so text stays text."""

from datetime import date
from functools import cache

from jinja2 import Environment, PackageLoader, Template

from piecework.examples.competitor_report.sections import Section


def as_html(title: str, day: date, sections: list[Section]) -> bytes:
    return _template().render(title=title, day=day, sections=sections).encode()


@cache
def _template() -> Template:
    loader = PackageLoader("piecework.examples", "competitor_report")
    environment = Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    return environment.get_template("report.html")

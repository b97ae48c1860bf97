"""A report before it is laid out. Every string in it is plain text."""

from msgspec import Struct, field


class Bar(Struct):
    label: str
    value: float
    caption: str


class Section(Struct, omit_defaults=True):
    """Its parts are shown in this order."""

    heading: str
    text: str
    points: list[str] = field(default_factory=list)
    bars: list[Bar] = field(default_factory=list)
    #: The first row holds the columns' names.
    table: list[list[str]] = field(default_factory=list)

    @property
    def paragraphs(self) -> list[str]:
        return [each for each in self.text.split("\n\n") if each.strip()]

    def share(self, bar: Bar) -> float:
        """Its length, from 0 to 1."""
        return bar.value / (max(each.value for each in self.bars) or 1)

"""A user's text on a PDF page: never read as markup, and each script in a font that has it."""

import re
import unicodedata
from functools import cache, lru_cache
from itertools import groupby
from typing import NamedTuple

from reportlab.lib.colors import HexColor
from reportlab.pdfbase import pdfmetrics
from reportlab.pdfbase.cidfonts import UnicodeCIDFont
from reportlab.pdfbase.ttfonts import TTFError, TTFont, shapeStr
from reportlab.platypus import Flowable

FONT = "Helvetica"
#: Looked for among the system's fonts, after the script's own Noto Sans.
_WIDE_FONTS = ("DejaVuSans.ttf", "NotoSans-Regular.ttf", "Arial Unicode.ttf")
_EAST_ASIAN_FONTS = ("DroidSansFallbackFull.ttf", "wqy-zenhei.ttc")
#: Fonts that every PDF viewer supplies, and an encoding with about the characters of each.
_VIEWERS_FONTS = {"HeiseiKakuGo-W5": "shift_jis", "STSong-Light": "gbk", "HYGothic-Medium": "cp949"}


class Style(NamedTuple):
    points: float
    colour: str
    #: Only Latin letters have a bold font.
    is_bold: bool = False

    @property
    def line_points(self) -> float:
        return self.points * 1.4

    def face(self, font: str) -> str:
        return f"{FONT}-Bold" if self.is_bold and font == FONT else font


class Text(Flowable):
    """Wraps to its column, keeps its own line breaks, and runs on over pages."""

    def __init__(self, text: str, style: Style) -> None:
        super().__init__()
        self._given = [_drawable(line) for line in text.splitlines()]
        self._style = style
        self._lines: list[str] = []

    def wrap(self, width: float, height: float, /) -> tuple[float, float]:
        self._lines = [line for each in self._given for line in _wrapped(each, width, self._style)]
        self.height = len(self._lines) * self._style.line_points
        return width, self.height

    def split(self, width: float, height: float, /) -> list[Flowable]:
        self.wrap(width, height)
        fitting = int(height // self._style.line_points)
        parts = (self._lines[:fitting], self._lines[fitting:]) if fitting > 0 else ()
        return [Text("\n".join(lines), self._style) for lines in parts]

    def draw(self) -> None:
        style = self._style
        self.canv.setFillColor(HexColor(style.colour))
        for number, line in enumerate(self._lines):
            pen = self.canv.beginText(0, self.height - style.points - number * style.line_points)
            for font, run in _runs(line):
                pen.setFont(style.face(font), style.points)
                pen.textOut(shapeStr(run, font, style.points) if _is_embedded(font) else run)
            self.canv.addLiteral(_marked(line))
            self.canv.drawText(pen)
            self.canv.addLiteral("EMC")


def _drawable(text: str) -> str:
    line = " ".join(unicodedata.normalize("NFC", text).split())
    return "".join(each if _font(each) else f"[U+{ord(each):04X}]" for each in line)


def _marked(line: str) -> str:
    """Joined letters have no characters of their own, so this says what copying them gives.

    Right-to-left text goes without, as Poppler would turn it round a second time.
    """
    if line.isascii() or _direction(line) == "R":
        return "/Span BMC"
    return f"/Span <</ActualText <FEFF{line.encode('utf-16-be').hex()}>>> BDC"


def _wrapped(text: str, most_points: float, style: Style) -> list[str]:
    """Lines end at a space where they have one."""
    lines, line, points = [], "", 0.0
    for each in text:
        if points + _width(each, style) > most_points:
            head, _, tail = line.rpartition(" ") if " " in line else (line, "", "")
            lines.append(head)
            line, points = tail, sum(_width(kept, style) for kept in tail)
        line, points = line + each, points + _width(each, style)
    return [*lines, line]


def _runs(line: str) -> list[tuple[str, str]]:
    """Stretches of one font and direction, from the left. Shaping turns each the right way."""
    if line.isascii():
        return [(FONT, line)]
    runs = [(font, "".join(run)) for (font, _), run in groupby(line, _style)]
    # A letter for each: spaces and numbers between right-to-left words go along with them.
    for turned in re.finditer("R([Rn]*R)?", "".join(_direction(run) for _, run in runs)):
        runs[turned.start() : turned.end()] = reversed(runs[turned.start() : turned.end()])
    return runs


def _direction(run: str) -> str:
    kinds = set(map(unicodedata.bidirectional, run))
    return "R" if kinds & {"R", "AL"} else "L" if "L" in kinds else "n"


def _style(character: str) -> tuple[str, str]:
    kind = unicodedata.bidirectional(character)
    return _font(character) or FONT, kind if kind in ("WS", "AN", "EN") else ""


@lru_cache(maxsize=4096)
def _width(character: str, style: Style) -> float:
    return pdfmetrics.stringWidth(character, style.face(_font(character) or FONT), style.points)


@lru_cache(maxsize=4096)
def _font(character: str) -> str | None:
    if not character.isprintable() and character not in "\u200c\u200d":
        return None
    if character.encode("cp1252", "ignore"):
        return FONT
    script = unicodedata.name(character, "").partition(" ")[0].title()
    is_east_asian = unicodedata.east_asian_width(character) in "WFH"
    files = _EAST_ASIAN_FONTS if is_east_asian else (f"NotoSans{script}-Regular.ttf",)
    for name in (*files, *_WIDE_FONTS):
        if ord(character) in _characters_in(name):
            return name
    return _viewers_font(character)


@cache
def _characters_in(file_name: str) -> frozenset[int]:
    try:
        font = TTFont(file_name, file_name)
    except TTFError:
        return frozenset()
    pdfmetrics.registerFont(font)
    return frozenset(font.face.charToGlyph)


def _viewers_font(character: str) -> str | None:
    for name, encoding in _VIEWERS_FONTS.items():
        if character.encode(encoding, "ignore"):
            if name not in pdfmetrics.getRegisteredFontNames():
                pdfmetrics.registerFont(UnicodeCIDFont(name))
            return name
    return None


def _is_embedded(font: str) -> bool:
    return font != FONT and font not in _VIEWERS_FONTS

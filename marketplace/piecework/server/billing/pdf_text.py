"""A user's text on a PDF page: never read as markup, and each script in a font that has it."""

import re
import unicodedata
from functools import cache, lru_cache
from itertools import groupby

from reportlab.pdfbase import pdfmetrics
from reportlab.pdfbase.cidfonts import UnicodeCIDFont
from reportlab.pdfbase.ttfonts import TTFError, TTFont, shapeStr
from reportlab.platypus import Flowable

FONT, FONT_POINTS, LINE_POINTS = "Helvetica", 8, 10
#: Longer text is cut short, so that a row always fits on a page.
_MOST_CHARS = 240
#: Looked for among the system's fonts, after the script's own Noto Sans.
_WIDE_FONTS = ("DejaVuSans.ttf", "NotoSans-Regular.ttf", "Arial Unicode.ttf")
_EAST_ASIAN_FONTS = ("DroidSansFallbackFull.ttf", "wqy-zenhei.ttc")
#: Fonts that every PDF viewer supplies, and an encoding with about the characters of each.
_VIEWERS_FONTS = {"HeiseiKakuGo-W5": "shift_jis", "STSong-Light": "gbk", "HYGothic-Medium": "cp949"}


class Text(Flowable):
    """Wraps to its column."""

    def __init__(self, text: str) -> None:
        super().__init__()
        line = " ".join(unicodedata.normalize("NFC", text).split())
        short = line if len(line) <= _MOST_CHARS else f"{line[: _MOST_CHARS - 1]}…"
        self._text = "".join(each if _font(each) else f"[U+{ord(each):04X}]" for each in short)
        self._lines: list[str] = []

    def wrap(self, width: float, height: float, /) -> tuple[float, float]:
        self._lines = _wrapped(self._text, width)
        return width, len(self._lines) * LINE_POINTS

    def draw(self) -> None:
        top = len(self._lines) * LINE_POINTS - FONT_POINTS
        for number, line in enumerate(self._lines):
            pen = self.canv.beginText(0, top - number * LINE_POINTS)
            for font, run in _runs(line):
                pen.setFont(font, FONT_POINTS)
                pen.textOut(shapeStr(run, font, FONT_POINTS) if _is_embedded(font) else run)
            self.canv.addLiteral(_marked(line))
            self.canv.drawText(pen)
            self.canv.addLiteral("EMC")


def _marked(line: str) -> str:
    """Joined letters have no characters of their own, so this says what copying them gives.

    Right-to-left text goes without, as Poppler would turn it round a second time.
    """
    if line.isascii() or _direction(line) == "R":
        return "/Span BMC"
    return f"/Span <</ActualText <FEFF{line.encode('utf-16-be').hex()}>>> BDC"


def _wrapped(text: str, most_points: float) -> list[str]:
    """Lines end at a space where they have one."""
    if sum(map(_width, text)) <= most_points:
        return [text]
    lines, line, points = [], "", 0.0
    for each in text:
        if points + _width(each) > most_points:
            head, _, tail = line.rpartition(" ") if " " in line else (line, "", "")
            lines.append(head)
            line, points = tail, sum(map(_width, tail))
        line, points = line + each, points + _width(each)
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
def _width(character: str) -> float:
    return pdfmetrics.stringWidth(character, _font(character) or FONT, FONT_POINTS)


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

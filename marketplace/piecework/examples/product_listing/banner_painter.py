"""`product.draw_banner`: an SVG with a product's name, tagline and price, in its own colours."""

import unicodedata
import zlib
from colorsys import hls_to_rgb
from html import escape
from pathlib import Path

from piecework import Agent, AgentError, Context
from piecework.examples.text import clipped

_LEFT, _TEXT_WIDTH, _HEIGHT = 80, 690, 628
_BANNER = """\
<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 1200 628" width="1200" height="628"
  role="img" font-family="Helvetica, Arial, sans-serif">
<title>{title}</title>
<linearGradient id="sky" x2="1" y2="1">
  <stop stop-color="{dark}"/><stop offset="1" stop-color="{mid}"/>
</linearGradient>
<rect width="1200" height="628" fill="url(#sky)"/>
<g fill="{accent}">
  <circle cx="1000" cy="314" r="400" opacity=".06"/>
  <circle cx="1000" cy="314" r="290" opacity=".08"/>
  <circle cx="1000" cy="314" r="200" opacity=".14"/>
  <circle cx="1000" cy="314" r="140"/>
</g>
{texts}
</svg>
"""

agent = Agent(
    "banner-painter",
    version="1.1.0",
    description="Draws banners for products.",
    title="Banner painter",
    categories=["commerce", "media"],
    readme=Path("../readmes/banner-painter.md"),
)


@agent.capability(
    "product.draw_banner",
    title="Draw a banner",
    outputs=["banner_file"],
    price="0.008",
    use_when="You need a picture of 1200 by 628 for a listing or an advert.",
    not_for="A picture of the product itself.",
    examples=[
        {
            "input": {
                "product_title": "Glowmoth Camping Lantern",
                "product_tagline": "A whole weekend of warm light",
                "product_price_tag": "$34.90",
            }
        }
    ],
)
async def draw(
    product_title: str,
    product_tagline: str,
    context: Context,
    product_price_tag: str = "",
) -> dict[str, str]:
    """Draws a banner with a product's name, tagline and price, as an SVG file."""
    if not (title := clipped(product_title, 120)):
        raise AgentError("invalid_input", "The product's title is blank.")
    badge = clipped(product_price_tag, 20) or title[0].upper()
    banner = paint(title, clipped(product_tagline, 120), badge)
    return {"banner_file": (await context.upload(banner.encode(), "banner.svg")).id}


def paint(title: str, tagline: str, badge: str) -> str:
    hue = zlib.crc32(title.encode()) % 360
    dark, mid, accent = _colour(hue, 0.11, 0.6), _colour(hue, 0.25, 0.55), _colour(42, 0.66, 1)
    size, heading = _fitted(title, range(76, 27, -4), most_lines=2 if len(title) < 40 else 4)
    small, lines = _fitted(tagline if tagline != title else "", range(32, 17, -2), most_lines=3)
    top = (_HEIGHT - 1.15 * size * len(heading) - 1.35 * small * len(lines) - 24) / 2
    below = top + 1.15 * size * len(heading) + 24
    texts = [
        *(_line(each, top + size * (1.15 * n + 0.9), size, 700) for n, each in enumerate(heading)),
        *(_line(each, below + small * (1.35 * n + 1), small, 400) for n, each in enumerate(lines)),
        _badge(badge, dark),
    ]
    return _BANNER.format(
        title=escape(title), dark=dark, mid=mid, accent=accent, texts="\n".join(texts)
    )


def _line(text: str, y: float, size: int, weight: int) -> str:
    style = f'font-size="{size}" font-weight="{weight}" fill="#fff"'
    return f'<text x="{_LEFT}" y="{y:.0f}" {style}>{escape(text)}</text>'


def _badge(text: str, colour: str) -> str:
    size = min(120, 220 / _ems(text))
    style = f'font-size="{size:.0f}" font-weight="700" fill="{colour}" text-anchor="middle"'
    return f'<text x="1000" y="{314 + size * 0.35:.0f}" {style}>{escape(text)}</text>'


def _fitted(text: str, sizes: range, most_lines: int) -> tuple[int, list[str]]:
    """Wraps the text at the largest font size at which it fits, or else at the smallest."""
    layouts = [(size, _wrapped(text, _TEXT_WIDTH / size)) for size in sizes]
    return next((each for each in layouts if len(each[1]) <= most_lines), layouts[-1])


def _wrapped(text: str, most_ems: float) -> list[str]:
    lines, line = [], ""
    for each in text:
        line += each
        if _ems(line.rstrip()) > most_ems:
            head, _, line = line.rpartition(" ") if " " in line else (line[:-1], "", each)
            lines.append(head)
    return list(filter(None, [*lines, line]))


def _ems(text: str) -> float:
    """The viewer chooses the font, so this is a generous guess at the width."""
    return sum(map(_em, text))


def _em(character: str) -> float:
    if unicodedata.east_asian_width(character) in "WF" or character in "MWmw@%…—":
        return 1.0
    return 0.34 if character in " .,:;!'ijlI" else 0.76 if character.isupper() else 0.6


def _colour(hue: int, lightness: float, saturation: float) -> str:
    return "#" + bytes(round(255 * c) for c in hls_to_rgb(hue / 360, lightness, saturation)).hex()

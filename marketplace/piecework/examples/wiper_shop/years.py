"""The model years in a message, apart from its sizes, prices and dates."""

import re
from collections.abc import Iterator

from piecework.examples.wiper_shop.scripts import words

#: Stands for each character of a vehicle's name, so that "Model 3" gives no digit.
VEHICLE = "\ue000"

_DIGITS = str.maketrans("〇零一二三四五六七八九", "00123456789")
_IN_CHARACTERS = re.compile(r"[二一][〇零九][〇零一-鿿]{2}|[一二][〇零一-鿿](?= ?[年款])")
_FROM_2010 = """
    ten eleven twelve thirteen fourteen fifteen sixteen seventeen eighteen nineteen twenty
    twentyone twentytwo twentythree twentyfour twentyfive twentysix
"""
_SPELT = {name: year for year, name in enumerate(_FROM_2010.split(), start=2010)}
_IN_WORDS = re.compile(
    words(
        r"(?:twenty|two thousand(?: and)?)[ -]"
        r"(ten|eleven|twelve|[a-z]+teen|twenty(?:[ -](?:one|two|three|four|five|six))?)"
    )
)
_NUMBER = re.compile(r"(?<![\w$¥£€#])(?<!\d[.,:/-])(\d{4}|\d\d)(?!\w|[.,:/-]\d)", re.ASCII)
_LISTED_YEAR = re.compile(r"(?<=(?:19|20)\d\d)[,/](?=(?:19|20)\d\d)")
_GLUED = re.compile(r"(?i)(?<=[a-z]{3})(?=20\d\d)|(?<=20\d\d)(?=[a-z]{3})|(?<=[vx][45])(?=20)")
_UNIT = re.compile(
    r"""[ -]?(?:["”%$]|''|′|"""  # noqa: RUF001
    + words(
        r"inch(?:es)?|in(?= ?(?:[.,?]|$|and|blade|wiper))|[cm]m|km|miles|dollars?|bucks|usd|yuan|"
        r"percent|off|years|months?|weeks?|days?|hours?|sets?|[a-z]+ (?:street|road|avenue)",
        r"英?[寸吋]|[毫厘]米|公[里分]|[元块刀折套天号月]|美[元金]|个|年 ?\d+ ?月|年(?:[底前内]|买)",
    )
    + ")"
)
_NO_MODEL_YEAR_AFTER = re.compile(
    words(
        r"jan(?:uary)?|feb(?:ruary)?|march|april|june|july|aug(?:ust)?|sept?(?:ember)?|"
        r"oct(?:ober)?|nov(?:ember)?|dec(?:ember)?|paid|pay|spent|"
        r"by|until|till|before|since|sizes?|number|code|(?:used|new|back) in|"
        rf"(?:bought|got|arrive|deliver)[\w {VEHICLE}]{{0,20}} in",
        r"尺寸|到|编号|尾号",
    )
    + " ?$"
)
_TWO_SIZES = re.compile(r"(?<!\d)\d\d ?(?:and|&|\+|x|,|和|加)? ?\d\d(?!\d)(?<!\d{4})")
_SHORT_YEAR_AFTER = re.compile(rf"(?:'|{VEHICLE},? ?|{words('year(?: is)?')}:? ?)$")
_SHORT_YEAR_BEFORE = re.compile(rf" ?(?:款|年?的? ?{VEHICLE}|年[的款]|{words('model')})")
_SAID_TO_BE = re.compile(
    words("it'?s(?: an?)?|is an?|meant?(?: an?)?|(?:that|about) an?", "是") + " ?$"
)
#: Past this, two digits with no mark of a year are a blade's size.
_LAST_BARE_YEAR = 24
_LAST_SHORT_YEAR = 40


def with_years_in_digits(text: str) -> str:
    text = _IN_CHARACTERS.sub(lambda run: run[0].translate(_DIGITS), text)
    text = _IN_WORDS.sub(lambda run: str(_SPELT.get(re.sub("[ -]", "", run[1].lower()), "")), text)
    return _GLUED.sub(" ", _LISTED_YEAR.sub(" ", text))


def years_in(text: str, *, is_awaited: bool) -> Iterator[tuple[int, range]]:
    """Each year, with its place. Where one was asked for, two digits alone will do."""
    for number in _NUMBER.finditer(text):
        before, after = text[: number.start()][-40:], text[number.end() :][:30]
        if _UNIT.match(after) or _NO_MODEL_YEAR_AFTER.search(before):
            continue
        value, place = int(number[0]), range(*number.span())
        if 1900 <= value < 2100:
            yield value, place
        elif len(place) == 2 and _is_short_year(value, before, after, is_awaited):
            yield value + (2000 if value <= _LAST_SHORT_YEAR else 1900), place


def _is_short_year(value: int, before: str, after: str, is_awaited: bool) -> bool:
    if before.endswith("'") or after.lstrip().startswith(("款", "年款", "年的")):
        return True
    if _TWO_SIZES.search(f"{before[-8:]}{value:02}{after[:8]}"):
        return False
    if _LAST_BARE_YEAR < value <= _LAST_SHORT_YEAR and not after.lstrip().startswith("年"):
        return False
    if _SHORT_YEAR_AFTER.search(before) or _SHORT_YEAR_BEFORE.match(after):
        return True
    ends_a_clause = bool(re.match(r" ?(?:年?吧?(?:[,.!。]|$)|i think|not )", after, re.IGNORECASE))
    is_alone = not before and (is_awaited or "年" in after)
    return ends_a_clause and (is_alone or bool(_SAID_TO_BE.search(before)))

"""Finds the vehicle that a message is about, as the slots `make`, `model` and `year`.

Vehicles that the shop does not sell for are listed too, so that they are not mistaken for its own.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from piecework.examples.wiper_shop.catalog import VEHICLES
from piecework.examples.wiper_shop.chinese import HAN, words

#: Masks each character of a vehicle's name, so that the 3 of "Model 3" is not read as a number.
_VEHICLE = "\ue000"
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
        rf"(?:bought|got|arrive|deliver)[\w {_VEHICLE}]{{0,20}} in",
        r"尺寸|到|编号|尾号",
    )
    + " ?$"
)
_TWO_SIZES = re.compile(r"(?<!\d)\d\d ?(?:and|&|\+|x|,|和|加)? ?\d\d(?!\d)(?<!\d{4})")
_SHORT_YEAR_AFTER = re.compile(rf"(?:'|{_VEHICLE},? ?|{words('year(?: is)?')}:? ?)$")
_SHORT_YEAR_BEFORE = re.compile(rf" ?(?:款|年?的? ?{_VEHICLE}|年[的款]|{words('model')})")
_SAID_TO_BE = re.compile(
    words("it'?s(?: an?)?|is an?|meant?(?: an?)?|(?:that|about) an?", "是") + " ?$"
)
#: Above this, a bare two-digit number is a blade's size and not a year.
_LAST_BARE_YEAR = 24
_LAST_SHORT_YEAR = 40
#: Patterns in English, and in simplified Chinese with the shop's own word first.
MAKES = {
    "Toyota": ("toyota|toyata", "丰田"),
    "Honda": ("honda", "本田"),
    "Nissan": ("nissan", "日产|尼桑"),
    "Ford": ("ford", "福特"),
    "Volkswagen": ("volkswagen|volkswagon|vw", "大众|福斯"),
    "BMW": ("bmw", "宝马"),
    "Tesla": ("tesla", "特斯拉"),
}
MODELS = {
    "Camry": ("cam[ae]?r[iy]|carmy", "凯美瑞|佳美|冠美丽"),
    "Corolla": ("corolla|corola|carolla", "卡罗拉|花冠"),
    "RAV4": ("rav[ -]?4", "荣放"),
    "Civic": ("civic", "思域|喜美"),
    "Accord": ("accord", "雅阁|雅哥"),
    "CR-V": ("cr[ -]?v", ""),
    "Altima": ("altima", "天籁"),
    "F-150": ("f[ -]?150", ""),
    "Golf": ("golf", "高尔夫"),
    "X5": ("x[ -]?5", ""),
    "Model 3": ("model[ -]?(?:3|three)", ""),
}
_OTHER_MAKES = (
    "acura|alfa romeo|audi|bentley|buick|byd|cadillac|chery|chevrolet|chevy|chrysler|citro[eë]n|"
    "dacia|dodge|ferrari|fiat|geely|genesis|gmc|haval|hummer|hyundai|infiniti|isuzu|jaguar|jeep|kia|lada|"
    "lamborghini|land rover|lexus|lincoln|lucid|maserati|mazda ?[236]?|mercedes(?:[ -]benz)?|benz|"
    "mg|ram|smart (?:car|for[a-z]+)|"
    "mini(?: cooper)?|mitsubishi|nio|opel|peugeot|polestar|pontiac|porsche|range rover|"
    "renault|rivian|"
    "rolls[ -]royce|saab|skoda|subaru|suzuki|vauxhall|volvo|xpeng",
    "奥迪|奔驰|宾士|宾利|别克|比亚迪|凯迪拉克|奇瑞|雪佛兰|雪铁龙|道奇|法拉利|菲亚特|吉利|哈弗|现代|"
    "英菲尼迪|捷豹|吉普|起亚|路虎|雷克萨斯|凌志|林肯|玛莎拉蒂|马自达|三菱|蔚来|标致|保时捷|雷诺|"
    "斯柯达|斯巴鲁|速霸陆|铃木|沃尔沃|小鹏|小米|理想(?=[a-z汽])|长安|长城|五菱|红旗|荣威|领克|极氪|"
    "问界|传祺|宝骏|名爵|零跑|兰博基尼|劳斯莱斯|讴歌",
)
_OTHER_MODELS = (
    "corolla cross|prius|highlander|tacoma|tundra|sienna|yaris|4runner|land cruiser|supra|avalon|"
    "odyssey|hr-?v|honda fit|sentra|rogue|pathfinder|qashqai|mustang|explorer|bronco|fiesta|"
    "f-?[23]50|jetta|passat|tiguan|beetle|x[1-467]|[1-8][ -]series|model[ -]?[sxy]|cybertruck|"
    "silverado|malibu|equinox|corvette|camaro|tahoe|wrangler|cherokee|outback|forester|impreza|"
    "crosstrek|elantra|sonata|tucson|santa fe|sorento|sportage|cx-?[359]0?|miata|q[357]|a[3-8]",
    "卡罗拉锐放|汉兰达|雷凌|普拉多|普锐斯|亚洲龙|威驰|赛那|皇冠|飞度|奥德赛|缤智|皓影|轩逸|奇骏|"
    "逍客|福克斯|蒙迪欧|野马|朗逸|速腾|迈腾|帕萨特|途观|捷达|宝来|桑塔纳|[357]系(?!统)",
)
#: Any other word beside a make or a year is taken for the name of a vehicle that is not listed.
_ORDINARY_WORDS = (
    "a|about|actually|after|again|ah|all|already|also|am|an|and|another|any|apologies|are|around|"
    "as|at|awd|back|bad|be|because|before|believe|best|blades?|both|bought|brand|built|but|buy|by|"
    "can|cars?|change[ds]?|cheaper|check(?:ed)?|correct(?:ion)?|costs?|could|coupe|cover|customer|"
    "dealers?(?:hip)?|definitely|deliver[a-z]*|did|different|discount|do|does|don|driver?s?|"
    "driving|early|edition|else|er|fine|factory|first|fits?|for|from|front|genuine|get|"
    "give|good|got|"
    "guess|had|has|hatch(?:back)?|have|hello|here|hey|hi|hm+|how|hybrid|i|if|im|in|inch(?:es)?|"
    "install[a-z]*|instead|is|isn|it|its|just|know|last|late|let|like|ll|looking|m|made|make|"
    "manufactured|maybe|me|meant?|mine|mistake|models?|my|need(?:s|ed)?|new(?:er)?|no|nope|not|"
    "now|oem|of|oh|ok|okay|old(?:er)?|on|ones?|only|oo+ps|or|order|original|our|own|parts?|pay|"
    "perhaps|pick[ -]?up|please|pls|prices?|probably|quote|rather|re|really|rear|registered|"
    "replace(?:ment)?|right|s|said|same|says?|sedan|sell|set|shop|should|sizes?|so|something|"
    "sorry|store|sure|suv|switch|t|take|than|thanks?|that|thats|the|then|there|these|they|think|"
    "this|those|though|thx|to|too|truck|try|typo|uh|um+|update|use|ve|vehicles?|version|wagon|"
    "wait|want|warranty|was|we|well|were|what|whats|when|which|whoops|will|windscreen|windshield|"
    "mate|forgot|[a-z]{3,}(?:ly|ing|ed)|"
    "wipers?|with|work|would|wrong|yeah|year|yep|yes|you|your|yr",
    "不好意思|对不起|抱歉|其实|实际上?|应该|好像|可能|大概|左右|确定|确认|记得|知道|[说记搞弄打写看]错|"
    "更正|等等|等一下|雨[刷刮][器片]?|生产|出厂|上牌|混动|双擎|汽油|[轿汽]?车[型子]?|型号|品牌|牌子?|"
    "原厂|专用|多少|价[格钱]|报价|保修|质保|便宜|优惠|安装|尺寸|怎么样?|什么|可以|需要|谢谢|请问|麻烦|"
    "一[下套辆台副对]|另外|现在|还是|适[合用]|下单|[换改][成为]?|如果|同样|[寸钱]|"
    "[的了吧呢吗啊呀哦嗯是有要想买款年我你您他这那个就才不没对好和或也都还再给帮请查看用开配在版新老能]",
)
#: The make of a vehicle that the shop does not list. Its model is then the customer's own word.
OTHER = "other"
_NAME_CHARS = 30
_MAKE_OF = {model: make for make, model in VEHICLES}
_NAMES = (
    (OTHER, OTHER, words(*_OTHER_MODELS)),
    *((_MAKE_OF[model], model, words(*said)) for model, said in MODELS.items()),
    *((make, None, words(*said)) for make, said in MAKES.items()),
    (OTHER, OTHER, words(*_OTHER_MAKES)),
)
_NAME = re.compile("|".join(f"({pattern})" for _, _, pattern in _NAMES))
_ORDINARY = re.compile(words(*_ORDINARY_WORDS))
_STRANGE_WORD = re.compile(rf"[A-Za-z][A-Za-z0-9-]+|{HAN}{{2,}}|(?<!\d)\d{{3}}[a-z]+")
_BESIDE_A_YEAR = re.compile(r" ?(?:\d+ ?)?[,(-]?年?款?的? ?")
_CHANGING = re.compile(words(r"actually|instead|switch(?:ed)?|meant?"))
_OWNED = re.compile(
    words(
        r"(?:drive|driving|own|(?:car|vehicle|truck|mine) is(?: actually)?) an?",
        r"车(?:其实)?是|开的是|我开|换[成了]|改成",
    )
    + " ?(?:[一辆台]+)?$"
)
#: Any word may follow these phrases, so it counts only if it looks like a name.
_SUGGESTED = re.compile(
    words(r"(?:about|for|it'?s|it is|have|got|to|actually|instead) (?:an?|my|the)|my \w+'s") + " $"
)
_RETRACTED = re.compile(
    words(r"scratch that|my (?:mistake|bad)|oops|actually|i meant?|no wait") + "[,:]? (?:an? )?$"
)
_ONLY_A_NAME = re.compile(r"[A-Z][\w-]+(?: [A-Z\d][\w-]*){1,2}[.!]?")
_DENIED = re.compile(
    words(
        r"(?:not|isn'?t|no longer|instead of|rather than|sold|forget|n'?t (?:have|drive))"
        r"(?: (?:for|about|have))?(?: (?:an?|the|my))?",
        r"(?<!是)不是|不要|卖了|不开",
    )
    + rf"[ '\d年款的{_VEHICLE}]*$"
)
_BARE_MODEL = re.compile(r"(?i)(?:it'?s )?(?:an? |the |是)?([3sxy]|[^\W\d]\w+)(?:,? \d{4})?[.。]?")
_SAME_YEAR = re.compile(words("same year", "同一?年|年份(?:一样|不变|相同)"))
_ANOTHER_VEHICLE = re.compile(
    words(
        r"(?:another|different|other|wrong|second|change(?: the| my)?) (?:car|vehicle|truck|model)",
        r"(?:另外?一?|换一?)[辆台个]车|(?:别的|其他|其它)车|换车|车型?(?:不对|错了)",
    )
)


def vehicle_slots(
    text: str, known: Mapping[str, Any], *, is_only_an_answer: bool
) -> dict[str, Any]:
    """The slots that a normalized message fills or empties."""
    text = _with_years_in_digits(text)
    if is_only_an_answer and known["make"] and not known["model"]:
        text = _with_its_make(text, known["make"])
    masked = _NAME.sub(lambda name: _VEHICLE * len(name[0]), text)
    years = list(_years_in(masked, is_awaited=bool(known["make"]) and not known["year"]))
    vehicles = _vehicles(text, masked, [place for _, place in years])
    meant = [each for each in vehicles if not _is_denied(masked, each.place)]
    slots = _named(meant, known) if meant else _withdrawn(text, vehicles, known)
    if slots and _SAME_YEAR.search(text):
        return slots | {"year": known["year"]}
    if "year" in slots:
        return slots
    return slots | _dated(years, masked, meant, {**known, **slots})


def without_names(text: str) -> str:
    return _NAME.sub(" ", text)


def _with_years_in_digits(text: str) -> str:
    text = _IN_CHARACTERS.sub(lambda run: run[0].translate(_DIGITS), text)
    text = _IN_WORDS.sub(lambda run: str(_SPELT.get(re.sub("[ -]", "", run[1].lower()), "")), text)
    return _GLUED.sub(" ", _LISTED_YEAR.sub(" ", text))


def _years_in(text: str, *, is_awaited: bool) -> Iterator[tuple[int, range]]:
    """Each model year with its position, ignoring sizes, prices and dates.

    Two digits alone count if a year was asked for.
    """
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


class _Vehicle(NamedTuple):
    make: str
    model: str | None
    place: range


def _with_its_make(text: str, make: str) -> str:
    """The answer to "Which Tesla?" may be a bare "3" or "Y"."""
    if _NAME.search(text) or not (answer := _BARE_MODEL.fullmatch(text)):
        return text
    return f"{make} {'Model ' if len(answer[1]) == 1 else ''}{text[answer.start(1) :]}"


def _vehicles(text: str, masked: str, years: list[range]) -> list[_Vehicle]:
    listed = _joined(list(_listed(text)), text)
    if any(each.model for each in listed):
        return listed
    for word in _strange_words(masked):
        place = range(*word.span())
        if (
            any(_follows(text, place, each.place) for each in listed)
            or any(_BESIDE_A_YEAR.fullmatch(_between(text, each, place)) for each in years)
            or _is_introduced(text, place)
        ):
            return [_Vehicle(OTHER, word[0].lower()[:_NAME_CHARS], place)]
    return listed


def _listed(text: str) -> Iterator[_Vehicle]:
    for name in _NAME.finditer(text):
        make, model, _ = _NAMES[(name.lastindex or 0) - 1]
        yield _Vehicle(make, name[0].lower() if model == OTHER else model, range(*name.span()))


def _joined(listed: list[_Vehicle], text: str) -> list[_Vehicle]:
    """A make and the model after it are one vehicle, and an unknown one if they do not agree."""
    vehicles: list[_Vehicle] = []
    for each in listed:
        last = vehicles[-1] if vehicles else None
        if last and _is_make_of(last, each, text):
            place = range(last.place.start, each.place.stop)
            vehicles[-1] = _Vehicle(
                each.make if each.make == last.make else OTHER, each.model, place
            )
        else:
            vehicles.append(each)
    return vehicles


def _is_make_of(first: _Vehicle, second: _Vehicle, text: str) -> bool:
    between = _between(text, first.place, second.place)
    return first.model not in _MAKE_OF and bool(re.fullmatch(r"[ \d年款的-]*", between))


def _strange_words(masked: str) -> Iterator[re.Match[str]]:
    return _STRANGE_WORD.finditer(_ORDINARY.sub(lambda word: "|" * len(word[0]), masked))


def _follows(text: str, word: range, make: range) -> bool:
    return make.start < word.start and text[make.stop : word.start].strip() in ("", "的")


def _between(text: str, first: range, second: range) -> str:
    return text[min(first.stop, second.stop) : max(first.start, second.start)]


def _is_introduced(text: str, place: range) -> bool:
    before, word = text[: place.start][-40:], text[place.start : place.stop]
    looks_like_a_name = word[0].isupper() or any(map(str.isdigit, word))
    if _RETRACTED.search(before) and _ONLY_A_NAME.fullmatch(text[place.start :]):
        return True
    is_suggested = _SUGGESTED.search(before) and (looks_like_a_name or _CHANGING.search(text))
    return bool(is_suggested or _OWNED.search(before))


def _is_denied(masked: str, place: range) -> bool:
    return bool(_DENIED.search(masked[: place.start][-50:]))


def _named(meant: list[_Vehicle], known: Mapping[str, Any]) -> dict[str, Any]:
    """Of several vehicles, the known one is being replaced.

    Two new ones are ambiguous, so neither counts.
    """
    whole = [each for each in meant if each.model] or meant
    choices = {(each.make, each.model) for each in whole}
    if len(choices) > 1:
        choices.discard((known["make"], known["model"]))
    if len(choices) > 1:
        return {"make": None, "model": None, "year": None}
    make, model = choices.pop()
    return {"make": make, "model": model} if model else {"make": make}


def _withdrawn(text: str, denied: list[_Vehicle], known: Mapping[str, Any]) -> dict[str, Any]:
    is_denied = any(
        each.make == known["make"] and each.model in (None, known["model"]) for each in denied
    )
    return {"make": None, "model": None} if is_denied or _ANOTHER_VEHICLE.search(text) else {}


def _dated(
    years: list[tuple[int, range]], masked: str, meant: list[_Vehicle], known: Mapping[str, Any]
) -> dict[str, Any]:
    """Of several years, takes the nearest to the vehicle, or with no vehicle the new one."""
    said = [(year, place) for year, place in years if not _is_denied(masked, place)]
    if not said:
        return {"year": None} if known["year"] in (year for year, _ in years) else {}
    if len({each.model for each in meant if each.model}) > 1:
        chosen = next(each.place for each in meant if each.model == known["model"])
        return {"year": min(said, key=lambda each: _gap(each[1], chosen))[0]}
    choices = {year for year, _ in said}
    if len(choices) > 1:
        choices.discard(known["year"])
    return {"year": choices.pop() if len(choices) == 1 else None}


def _gap(first: range, second: range) -> int:
    return max(first.start - second.stop, second.start - first.stop)

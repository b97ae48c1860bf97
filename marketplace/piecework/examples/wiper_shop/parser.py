"""Parses a message into intents and slots: by rules first, and by a model if they find nothing.

No intent found here can place an order.
"""

import re
from contextlib import suppress
from typing import Any, Literal

from msgspec import Struct

from piecework import Context
from piecework.examples.wiper_shop.chinese import HAN, normalized, script_of, words
from piecework.examples.wiper_shop.vehicles import OTHER, vehicle_slots, without_names
from piecework.kit import Heard, Model, ModelError

#: Questions that the shop can answer, in the order in which it does.
TOPICS = {
    "fitting": words(
        r"install\w*|fit(?:s|ted|ting|ment)?|mount\w*|attach\w*|compatible|tools?|instructions|"
        r"put (?:\w+ ){0,2}on|mechanic|diy|(?:do it|them|these) myself|"
        r"(?:how (?:do i|to|can i)|hard to|easy to) (?:replace|change|swap)",
        r"装|怎么更?换|如何更?换|自己更?换|[好难]换|适配|合适吗|匹配|工具",
    ),
    "warranty": words(
        r"warrant\w+|guarantee\w*|refunds?|returns?|defect\w*|faulty|breaks?|broken?|"
        r"(?:falls?|comes?) (?:apart|off)|damaged?|(?:stops?|don'?t|doesn'?t) work(?:ing)?|"
        r"exchange",
        r"保修|质保|保固|包换|包退|退[货换款]|能退|可以退|售后|坏了|保多久|三包",
    ),
    "lifespan": words(
        r"life ?(?:span|time)|(?:service|blade) life|durab\w+|surviv\w+|hold up|"
        r"wear(?:s|ing)? out|how often|"
        r"(?:they|it|these|those|blades?|wipers?|set|will|to)(?: \w+ly)? lasts?|lasting|good for",
        r"寿命|[用撑管](?:个|得了)?(?:多久|多长|几年|几个月)|耐用|多久(?:需要|要)?更?换|多长时间更?换",
    ),
    "payment": words(
        r"pay(?:ing|ments?|pal)?|cards?|cash|visa|mastercard|amex|venmo|alipay|wechat|credit|debit",
        r"付款|支付|付钱|怎么付|到付|刷卡|信用卡|银行卡|现金|微信|转账|结账",
    ),
    "pickup": words(
        r"pick(?:ing)?[ -]?(?:\w+ ){0,2}up(?! truck)|collect(?:ion)?|located|location|opening|"
        r"your (?:address|hours)|(?:you|shop|store) open|where (?:are you|is (?:the|your) \w+)|"
        r"(?:come|swing|stop|drop) (?:by|in|over|and get|get)|in[ -](?:store|person)",
        r"自[取提]|[取提]货|到店|门店|店里|店在|去[取拿]|来[取拿]|自己[取拿]|营业|你们在哪|地址",
    ),
    "delivery": words(
        r"deliver\w*|ship(?:s|ped|ping|ment)?|postage|arriv\w+|courier|mail|send (?:it|them)|"
        r"(?:when|how (?:soon|fast|long)) (?:\w+ ){1,4}(?:get|receive)|get here",
        r"[配寄派]送|送[货到上]|能送|发货|快递|[邮运]费|包邮|邮寄|物流|到货|[能会]到|[天久候]到|宅配|寄",
    ),
    "sets": words(
        r"(?:two|three|four|five|several|[2-9]|\d\d) (?:sets|of (?:them|those|these))|quantity|"
        r"(?:only|just) (?:\w+ ){0,3}(?:blade|driver|passenger|front|rear)|single|separately|"
        r"(?:without|skip|no) (?:the )?rear|one blade",
        r"[两二三四五几2-9] ?[套副]|单[买卖独]|只[要买换].{0,3}[根支条前后主副]|不要后",
    ),
    "vehicles": words(
        r"(?:what|which) (?:\w+ )?(?:cars|vehicles|makes|models|years)",
        r"(?:哪些|什么)车",
    ),
    "price": words(
        r"how much|prices?|pricing|costs?|total|quote|(?:what|which) sizes?|inch(?:es)?",
        r"多少钱|几多钱|价[格钱位]|报价|什么价|怎么卖|[总一]共|总价|寸",
    ),
}
_HAGGLE = words(
    r"cheaper|(?<!the )(?<!that )discounts?|expensive|price?y|overpriced|steep|costly|"
    r"coupons?|promo\w*|haggle|"
    r"negotia\w+|bargain(?= with)|too (?:much|high|dear)|(?:a bit|bit|little) (?:much|high|off)|"
    r"(?:better|best|lower|lowest|final) (?:price|deal|offer)|(?:do|go|any) (?:better|lower)|"
    r"lower|reduce\w*|knock|come down|for less|price match|over (?:my )?budget|can'?t afford|"
    r"(?:me|us) a (?:deal|break)|wiggle room|best you can|(?:%|percent) off|\d+% off|"
    r"(?:dollars?|bucks?|more|some|something|anything|\$\d+) off|shave|that much|a lot of money|"
    r"(?:has|have|sells?|saw|found) (?:them|it|these) (?:\w+ )?(?:for|at) \$?\d+|meet me|"
    r"(?:of|get|do) a deal|^(?:\$\d\d|\d\d (?:dollars|bucks))(?: ok)?$|"
    r"(?:spend|pay|for|them|little|bit) less|less money|work with me|flexib\w+|sweeten|"
    r"(?:anything|something|move|budge|help me out) (?:on|about|with) the price|budge|"
    r"(?:tight|small|on a) budget|more than i|a lot for|drop the price|"
    r"(?:bigger|better|more|extra) discount|price is (?:\w+ )?high|round (?:it )?down|rip[ -]?off|"
    r"(?:you do|you take|you accept|how about|make it|give you|i'?ll pay) \$?\d\d(?:\.\d\d)?",
    r"(?<![很真挺蛮好])便宜|贵(?![店司公姓])|优惠|折扣|打.?折|少[一收]?点|少[一]?些|[能再]少|降[价点一]|"
    r"[砍讲还议杀]价|最低|底价|[再能]低|低一?点|抹.?零|实惠|实在价|"
    r"诚心价|友情价|让一?点|[太偏点]高|超.?预算|"
    r"(?:网上|淘宝|京东|别家|别人|人家|隔壁).{0,4}[才只]|预算[不有只]|划不来|不划算|商量吗|[能可].?商量|"
    r"\d+ ?[块元刀]?(?:行不行|行吗|卖不卖|卖吗|可以吗|怎么样)",
)
_BUY = words(
    r"buy|purchase|(?<!in )order|check ?out|cart|ring (?:me|it) up|^(?:\w+ )?deal$|"
    r"(?:want|need|'d like|would like|give me|get me|take|get|'ll have|go (?:with|for)) "
    r"(?:it|them|'?em|one|these|those|this|that|both|(?:the|a|this) (?:set|pair))|"
    r"(?:want|need|looking for)(?: \w+){0,2} (?:wipers?|blades?)|go ahead|proceed|confirm|"
    r"(?:sign|hook|set) me up|put me down|count me in|(?:move|go) forward|"
    r"sold$|i'?m in|let'?s do|wrap it up",
    r"买|下单|订购|预订|订一|[要订]了|来一?[套副对个]|要一?[套副对]|[要拿][这那]|就(?:这[个套]|它)[吧了]|^我?要$|成交|拿下|确认$|换雨[刷刮]",
)
_DECLINE = words(
    r"(?:^|(?<=[,.!] ))(?:no+|nope|nah|n)(?: no)*(?= ?(?:[,.!。]|$|thank|i |don))|cancel|"
    r"never ?mind|not (?:now|yet|today|interested|for me|anymore)|forget (?:about )?it|pass$|"
    r"scrap|scratch (?:it|the order)|not going|elsewhere|i'?m good$|abort|"
    r"changed my mind|no (?:deal|way)|stop$|skip (?:it|this|that)|no longer (?:want|need)|"
    r"hold off|maybe later|rather not|leave it|decline|"
    r"don'?t(?= ?[.!]?$)|(?:not|isn'?t) (?:right|correct|ok|okay)|(?:that'?s|is) wrong|incorrect",
    r"取消|算了|不用了?(?:[,。!谢]|$)|不需要(?:[了,。!]|$)|不要(?:[了啦,。!]|$)|^不(?:是|了)?(?:[,。!]|$)|"
    r"别家看看|(?<![行可对好说])不(?:行|可以|对(?!起)|好(?:[,。!]|$)|同意|确认)|下次|改天|再说吧|先不|暂时不",
)
_ASKS_TO_CANCEL = re.compile(words(r"(?:can|could|may|if|how do) i cancel", r"[能可].{0,3}取消"))
_ANOTHER = words(
    r"(?:another|one more|a second|a new|an extra) (?:set|order|one|pair)|(?:order|buy) "
    r"(?:again|more|another|one more)|same again",
    r"再[来买要订下]|[还又][想要]{1,2}[买订一]|新订单",
)
_NEGATED = re.compile(
    words(r"not|never|no|\w+n't|(?:do|wo|ca|is)nt|cannot|without") + r"(?: [\w']+){0,4} $"
    r"|(?<![能要想可行好用])[不别没甭](?:[想要用算太是会再能很怎么打准备需帮给我有]){0,4}$"
)
_NO_NEGATION = re.compile(
    words(
        r"(?:why|can) not|(?:can|could|won|isn|wouldn|don)'?t (?:you|it|that|there)|"
        r"(?:don'?t|do not) know|not sure|no (?:problem|worries)",
        r"有没有|是不是|不能(?=再|便宜|少|优惠)",
    )
)
_CLAUSE_BREAK = re.compile(rf"[,;!?。、]|\.(?!\d)|{words('but|and', '但是|不过|然后')}")
_PUT_OFF = re.compile(
    words(
        r"if|unless|before|whether|might|maybe|after|think\w*",
        r"如果|要是|的话|之前|以后|[买单]了?[前后]|考虑|可能|也许|要不要|买不买|想想",
    )
)
_WILLING = re.compile(
    words(r"i(?: want to|'?d like to| would like to|'?ll| will) (?:buy|order|take)", "我[想要]买")
)
_MANNERS = {
    "restart": words(r"start (?:over|again)|restart|reset", r"重新开始|重来"),
    "unsure": words(
        r"(?:don'?t|do not) know|dunno|idk|no idea|not sure|unsure|maybe|perhaps|think|hm+|wait|"
        r"hold on|guess|probably",
        r"不知道|不确定|不清楚|不记得|想想|想一下|考虑|看看|等等|等一?下|也许|可能",
    ),
    "question": words(r"questions?|ask|one more thing", r"(?<![没有])问题|问[问一个下]"),
    "thanks": words(r"thanks?|thx|cheers|bye|goodbye", r"谢|再见|拜拜"),
    "greeting": words(
        r"hi|hello|hey|good (?:morning|afternoon|evening)", r"[你您]好|在吗|哈[喽啰]|嗨"
    ),
}
MESSAGE_CHARS = 2_000
_ANSWER_TOKENS = 300
_VEHICLE_CHARS = 60
_IN_ANY_LANGUAGE = re.compile(words("ok|okay|hi|[a-z]{1,2}"))
_INSTRUCTIONS = (
    "This is a customer's message to a wiper-blade shop. List what it asks about or wants: "
    "proceed is a wish to buy, decline a clear refusal, and haggle a request for a lower price. "
    "If it says which vehicle is theirs, give that in English, as YEAR MAKE MODEL with the year "
    "in digits. Leave out whatever it does not say."
)


async def parse(message: str, stage: str, known: dict[str, Any], context: Context) -> Heard:
    # Folding can make a text longer.
    if len(message) > MESSAGE_CHARS or len(text := normalized(message)) > MESSAGE_CHARS:
        return Heard(frozenset({"too_long"}))
    intents = _intents_in(text)
    slots = vehicle_slots(text, known, is_only_an_answer=not intents)
    if not (intents or slots) and re.search(r"\w", text):
        intents, slots = await _read_by_model(message, known, context)
    is_same_vehicle = all(known[name] == value for name, value in slots.items())
    if "haggle" in intents and is_same_vehicle and stage in ("offered", "confirming"):
        slots["haggled"] = True
    if is_same_vehicle and stage == "done" and _wants_another(intents, slots):
        intents.add("restart")
        slots = {name: known[name] for name in ("make", "model", "year")}
    return Heard(frozenset(intents), slots)


def language_of(message: str, earlier: str | None) -> str:
    """One of "en", "zh-Hans" and "zh-Hant". A name, a year or an "ok" keeps the earlier one."""
    message = message[:MESSAGE_CHARS]
    text = without_names(normalized(message))
    has_english = re.search("(?i)[a-z]", _IN_ANY_LANGUAGE.sub("", text))
    if re.search(HAN, text) or (re.search(HAN, message) and not has_english):
        return script_of(message) or ("zh-Hant" if earlier == "zh-Hant" else "zh-Hans")
    return "en" if has_english else earlier or "en"


def _intents_in(text: str) -> set[str]:
    """The intents of a normalized message: its topics, its courtesies, and what it wants done."""
    found = {name for name, pattern in (TOPICS | _MANNERS).items() if re.search(pattern, text)}
    for clause in _CLAUSE_BREAK.split(text):
        found |= _wishes(clause.strip())
    if _is_affirmed(_DECLINE, text) and not _ASKS_TO_CANCEL.search(text):
        found.add("decline")
    if "haggle" in found or "decline" in found:
        found -= {"proceed", "another"}
    return found


def _wishes(clause: str) -> set[str]:
    found = set()
    if _is_affirmed(_HAGGLE, clause) and not _is_about_a_service(clause):
        found.add("haggle")
    if _is_about_buying(clause):
        found.add("proceed" if _is_affirmed(_BUY, clause) else "decline")
    if _is_affirmed(_ANOTHER, clause):
        found.add("another")
    return found


def _is_about_buying(clause: str) -> bool:
    """False for "When will my order arrive?" and for "before I buy"."""
    asks = any(re.search(topic, clause) for topic in TOPICS.values()) and not _WILLING.search(
        clause
    )
    return bool(re.search(_BUY, clause)) and not (asks or _PUT_OFF.search(clause))


def _is_about_a_service(clause: str) -> bool:
    """True for "Is delivery expensive?", which is not haggling."""
    is_a_complaint = re.search(words("too|cheaper|discount", "太|便宜|优惠"), clause)
    return not is_a_complaint and bool(
        re.search(f"{TOPICS['delivery']}|{TOPICS['fitting']}", clause)
    )


def _is_affirmed(pattern: str, text: str) -> bool:
    text = _NO_NEGATION.sub(",", text)
    return any(
        not _NEGATED.search(text[: found.start()][-40:]) for found in re.finditer(pattern, text)
    )


class _Reading(Struct):
    intents: list[
        Literal[
            "proceed", "decline", "haggle", "fitting", "warranty", "lifespan", "payment",
            "pickup", "delivery", "price",
        ]
    ]  # fmt: skip
    vehicle: str | None


def _wants_another(intents: set[str], slots: dict[str, Any]) -> bool:
    """Naming the whole vehicle again starts a new sale, except in a question about the order."""
    is_named = slots.keys() >= {"model", "year"}
    return "another" in intents or (is_named and intents <= {"proceed", "price", "greeting"})


async def _read_by_model(
    message: str, known: dict[str, Any], context: Context
) -> tuple[set[str], dict[str, Any]]:
    if model := Model.configured():
        with suppress(ModelError):
            reading = await model.extract(
                _Reading, _INSTRUCTIONS, message, context, max_tokens=_ANSWER_TOKENS
            )
            return set(reading.intents), _slots_of(reading.vehicle or "", known)
    return set(), {}


def _slots_of(vehicle: str, known: dict[str, Any]) -> dict[str, Any]:
    if not (name := normalized(vehicle[:_VEHICLE_CHARS])):
        return {}
    return vehicle_slots(name, known, is_only_an_answer=True) or {
        "make": OTHER,
        "model": name.lower(),
    }

"""Whether a message is a plain confirmation, in English or Chinese.

The whole message must be made of listed phrases. A list of what to refuse could never be complete.
"""

import re
import unicodedata

_MOST_CHARS = 120

_IT = r"(?:it|them|that|this|these|(?:the|my|this|that) (?:order|purchase|booking|set))"
_EXPLICIT = (
    r"y|yes+|yeah?|yep|yup|absolutely|definitely|certainly|of course|affirmative",
    r"sure(?: thing)?|(?<!good )(?<!great )deal|it'?s a deal",
    rf"(?:i )?(?:confirm|accept|approve|agree)(?: {_IT}| order)?|agreed|approved",
    r"(?:order )?confirmed|(?:(?:that|it|everything)(?:'?s| is) )?(?:all |looks )?correct",
    r"(?:that|it)(?:'?s| is) right",
    rf"(?:go ahead|proceed)(?: with {_IT})?|go for it|(?<=and )order(?! [a-z])",
    r"(?:please |let'?s )?do it|please do|let'?s go(?: ahead)?",
    rf"(?:you can )?(?:place|submit|order|buy|book|send|ship) (?:{_IT}|order)|put {_IT} through",
    rf"(?:i'?ll|i will) (?:take|buy|order) {_IT}",
    r"我?(?:确认|确定|同意)(?:(?:订单|下单|购买)吧?|无误|了)?|是的?|对的?|没错|(?:信息|都)?(?:正确|无误|对)|成交|当然(?:可以)?",
    r"(?:就|直接|可以|我要)?(?:帮我|给我)?(?:下单|下订单|提交订单|订购)[吧了]?|我?(?:买|要)了|买吧",
    r"就[要买是]?(?:这样|这个|这套|它)[吧了]?|就这么[定办][吧了]?",
)
#: With thanks and nothing else, these are as often a polite way to leave.
_MILD = (
    r"ok(?:ay)?|all ?right|all good",
    r"(?:(?:that|it|everything|all) )?(?:sounds|looks) (?:good|great|right|fine)(?: to me)?",
    r"that(?:'?s| is) (?:fine|good)|that works(?: for me)?",
    r"好[的啊呀嘞滴啦]?|行[的啊]?|可以[的啊]?|没有?问题",
)
_THANKS = (r"thanks?(?: you)?(?: (?:so|very) much| a lot)?|thx|cheers|谢谢[你您]?|多谢|谢了",)
_COURTESIES = (
    r"please|pls|and(?= [a-z])|now|then|great|perfect|good|no problem|no worries|awesome|cool",
    r"sir|ma'?am|mate|go on|go|i do|it is|i'?m (?:sure|ready)|:\)|[👍✅🙂😊]",
    rf"i(?: want|'?d like| would like) (?:to (?:order|buy|proceed)(?: {_IT})?|{_IT})",
    r"(?:i(?: want|'?d like| would like) to)(?= (?:place|confirm|go ahead))",
    r"请|麻烦[你您]?了?|那就?(?=\w)|嗯|我要买?|老板",
)
_KINDS = {"explicit": _EXPLICIT, "mild": _MILD, "thanks": _THANKS, "courtesy": _COURTESIES}
_ANY_KIND = "|".join(f"(?P<{kind}>{'|'.join(phrases)})" for kind, phrases in _KINDS.items())
#: Anywhere but inside an English word. `\b` would not part "ok" from a Chinese character.
_EDGE = r"(?:(?<![a-z])|(?![a-z]))"
_PHRASE = re.compile(f"{_EDGE}(?:{_ANY_KIND}){_EDGE}")
#: A question mark, a quotation mark or a trailing-off is not among them.
_PUNCTUATION = re.compile(r"(?!.*[.。]{2})[ ,.!~。、;—\-\ufe0f]*")
_SIMPLIFIED = str.maketrans(
    "確認訂單購買無誤對沒錯當幫給這樣個麼辦問題謝請煩闆\u2019",
    "确认订单购买无误对没错当帮给这样个么办问题谢请烦板'",
)


def is_confirmation(message: str) -> bool:
    if len(message) > _MOST_CHARS:
        return False
    text = " ".join(unicodedata.normalize("NFKC", message).lower().translate(_SIMPLIFIED).split())
    kinds = {phrase.lastgroup for phrase in _PHRASE.finditer(text)}
    is_yes = "explicit" in kinds or ("mild" in kinds and "thanks" not in kinds)
    return is_yes and bool(_PUNCTUATION.fullmatch(_PHRASE.sub(" ", text)))

"""Whether a message is a plain confirmation, in English or Chinese.

The whole message must be made of listed phrases. A list of what to refuse could never be complete.
"""

import re
import unicodedata

_MOST_CHARS = 120

_IT = (
    r"(?:it|them|'?em|(?:the|my|this|that) (?:order|purchase|booking|set)|that|this|these|those)"
    r"(?: for me)?"
)
_THAT = r"(?:(?:that|it) all|that|it|this|everything|all|(?:all )?(?:the )?(?:order|details))"
_THAT_IS = rf"{_THAT}(?:'?s| is| are)"
_LETS = r"(?:let'?s |(?:you|we) (?:can|may) |i(?:'?ll| will) )?"
#: Particles that end a Chinese phrase and neither ask nor doubt.
_END = r"(?:[了啦哦哈呀啊嘞咯喽哒滴]){0,2}"
_EXPLICIT = (
    r"y|ye+s+|yeah*|ya|yep+|yup|aye|absolutely|definitely|certainly|of course|affirmative|exactly",
    r"(?:for )?sure(?: thing)?|you bet|(?<!good )(?<!great )deal|it'?s a deal|done deal",
    rf"(?:i )?(?:confirm|accept|approve|agree)(?: {_IT}| order| purchase)?|agreed|approved",
    rf"(?:order )?confirmed|confirming|{_THAT_IS} (?:all |exactly )?(?:correct|right|perfect)",
    # After "please" or "and", this is a verb.
    r"(?:all |(?<![a-z] )|(?<=yes )|(?<=yep )|(?<=yeah ))correct(?! please| pls| now)",
    rf"(?:{_THAT} )?looks? (?:all )?(?:good|great|right|fine|correct|perfect|ok)(?: to me)?",
    r"that(?:'?s| is) (?:exactly )?what i (?:want|need)|spot on",
    rf"{_LETS}(?:go (?:right )?ahead|proceed|(?:move|go) forward)(?: with {_IT})?|go for it",
    rf"{_LETS}(?:place|submit|order|buy|book|send|ship|complete|process|finali[sz]e) {_IT}",
    rf"(?:place|submit|complete) order|{_LETS}(?:put|ring|lock|send) {_IT} (?:through|in|up)",
    rf"{_LETS}do (?:it|this|that)|please do|let'?s (?:go|order)|i(?:'?ll| will) take {_IT}",
    r"(?<=and )order(?! [a-z])|order (?:now|away)|make it (?:so|happen)",
    rf"我?(?:确认|确定|同意)(?:(?:订单|下单|购买)吧?|无误)?{_END}|成交|当然(?:可以)?",
    # After another word, 是 concedes: 好是好 is "good, but". And 对了 is "by the way".
    r"是[的啊呀滴]|(?<![^\W是嗯])是|(?:信息|订单)?全?都?(?:正确|无误|没有?错|对)[的啊呀滴]?",
    rf"(?:就|直接|可以|我要)?(?:帮我|给我)?(?:下单|下订单|提交订单|提交|订购)吧?{_END}",
    rf"我?就?(?:[买要订定]了|[买订]吧|(?<![认定对])下吧){_END}|就?按这个?(?:来|下单|订)吧?",
    rf"就(?:[要买是订]?(?:这样|这个|这套|这些|它)|这么[定办])吧?{_END}",
)
#: With thanks and nothing else, these are as often a polite way to leave.
_MILD = (
    r"ok(?:ay|ey)?[的啦]?|all? ?righty?|all good|perfect|good to go",
    rf"(?:{_THAT} )?sounds (?:good|great|right|fine|perfect|like a plan)(?: to me)?",
    rf"{_THAT_IS} (?:all )?(?:fine|good|great|ok(?:ay)?)(?: (?:by|with) me)?",
    r"(?:that )?works for me|that works|fine (?:by|with) me",
    r"(?:好的|可以的?|(?:信息)?都?没有?(?:问题|毛病)的?)[呢啊呀哦哈]?|[好行][的啊呀嘞滴啦哒]?",
)
_THANKS = (
    r"(?:many )?thanks?(?: you)?(?: (?:so|very) much| a lot| again)?(?: for (?:your|the) help)?",
    r"thx|ty|cheers|appreciate it",
    r"谢谢[你您啦]?|多谢|感谢|谢[了啦]|辛苦[你您]?了?",
)
_COURTESIES = (
    r"please|pl[sz]|and(?= [a-z])|now|then|great|good|no problem|no worries|awesome|cool|indeed",
    r"excellent|wonderful|lovely|brilliant|fantastic|sweet|oh(?= yes)",
    r"sir|ma'?am|mate|go on|go|i do|it is|i'?m (?:sure|ready)|:\)|[👍👌🙏✅✔🙂😊😀😄🎉🏻-🏿]",
    rf"that(?:'?s| is) (?:it|the one)|all set|i'?m happy with {_IT}",
    r"i(?: want|'?d like| would like) to(?= (?:place|confirm|go ahead|proceed|complete))",
    rf"i(?: want|'?d like| would like) (?:to (?:order|buy)(?: {_IT})?|{_IT})",
    r"请|麻烦[你您]?了?|那就?(?=\w)|嗯|我要买?|老板",
)
_KINDS = {"explicit": _EXPLICIT, "mild": _MILD, "thanks": _THANKS, "courtesy": _COURTESIES}
_ANY_KIND = "|".join(f"(?P<{kind}>{'|'.join(phrases)})" for kind, phrases in _KINDS.items())
#: Anywhere but inside an English word. `\b` would not part "ok" from a Chinese character.
_EDGE = r"(?:(?<![a-z])|(?![a-z]))"
_PHRASE = re.compile(f"{_EDGE}(?:{_ANY_KIND}){_EDGE}")
#: A question mark, a quotation mark or a trailing-off is not among them.
_PUNCTUATION = re.compile(r"(?!.*[.。] ?[.。])[ ,.!~。、;—\-\ufe0f]*")
_SIMPLIFIED = str.maketrans(
    "確認訂單購買無誤對沒錯當幫給這樣個麼辦問題謝請煩闆來囉嘍\u2019",
    "确认订单购买无误对没错当帮给这样个么办问题谢请烦板来咯喽'",
)


def is_confirmation(message: str) -> bool:
    if len(message) > _MOST_CHARS:
        return False
    text = " ".join(unicodedata.normalize("NFKC", message).lower().translate(_SIMPLIFIED).split())
    kinds = {phrase.lastgroup for phrase in _PHRASE.finditer(text)}
    is_yes = "explicit" in kinds or ("mild" in kinds and "thanks" not in kinds)
    return is_yes and bool(_PUNCTUATION.fullmatch(_PHRASE.sub(" ", text)))

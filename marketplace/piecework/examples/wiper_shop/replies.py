"""The shop's replies, in English and Chinese. Its policies are invented.

Every number comes from the catalog, and none from a model.
"""

from collections.abc import Iterator
from typing import Any

from piecework import Context
from piecework.examples.wiper_shop import catalog, vehicles
from piecework.examples.wiper_shop.chinese import in_traditional
from piecework.examples.wiper_shop.parser import MESSAGE_CHARS, TOPICS
from piecework.kit import Turn

# ruff: noqa: RUF001

_SENTENCES = {
    "welcome": (
        "Hello! This is a sample wiper-blade shop: its vehicle data and policies are invented.",
        "您好！这是一家示例雨刷店，车型数据和店铺政策均为虚构。",
    ),
    "greeting": ("Hello!", "您好！"),
    "thanks": ("You're welcome.", "不客气。"),
    "unsure": ("Take your time.", "不着急，您慢慢考虑。"),
    "question": ("Of course, ask away.", "您请问。"),
    "decline": ("No problem, I have not placed an order for that.", "好的，这次没有为您下单。"),
    "puzzled": (
        "I can help with sizes, prices, fitting, warranty, lifespan, payment, pickup and delivery.",
        "我可以解答尺寸、价格、安装、保修、寿命、付款、自取和配送的问题。",
    ),
    "too_long": (
        "That is too long for me to read. Please keep to {most:,} characters.",
        "这条消息太长了，请不要超过 {most} 个字。",
    ),
    "fitting": (
        "Each set is sized to fit its vehicle. The blades clip on in about 5 minutes with no "
        "tools, or we install them free at pickup.",
        "每套雨刷都按车型配好尺寸，卡扣式安装，不用工具，约 5 分钟装好；到店可免费安装。",
    ),
    "warranty": (
        "The warranty is 12 months: we replace or refund a faulty blade.",
        "保修 12 个月，有质量问题可免费更换或退款。",
    ),
    "lifespan": (
        "Blades usually last 6 to 12 months. Replace them when they streak.",
        "雨刷的使用寿命一般为 6 到 12 个月，刮不净时就该更换了。",
    ),
    "payment": (
        "Payment is on pickup or delivery, by card, cash, Alipay or WeChat Pay.",
        "取货或收货时付款，支持银行卡、现金、支付宝和微信支付。",
    ),
    "pickup": (
        "Pickup is free at our store, the same day, from 9:00 to 18:00.",
        "可以到店自取，当天可取，营业时间为 9:00 至 18:00。",
    ),
    "delivery": (
        "Delivery is free, and takes 2 to 3 business days.",
        "配送免运费，快递 2 到 3 个工作日送达。",
    ),
    "sets": (
        "I sell whole sets only, one in each order.",
        "本店只按整套出售，每笔订单一套。",
    ),
    "vehicles": (
        "For {first} to {last} I have sizes for: {vehicles}.",
        "{first} 至 {last} 年的这些车型有尺寸：{vehicles}。",
    ),
    "price": (
        "A blade costs ${short} up to 20 inches, ${medium} for 21 to 24, and ${long} from 25. "
        "A set is {percent_off}% off.",
        "单支价格：20 英寸及以下 ${short}，21 至 24 英寸 ${medium}，25 英寸及以上 ${long}。"
        "整套优惠 {percent_off}%。",
    ),
    "ask_vehicle": (
        "What is your vehicle's make, model and year? One vehicle at a time, please.",
        "请告诉我一辆车的品牌、车型和年份。",
    ),
    "ask_model": ("Which {make} model is it?", "请问是{make}的哪款车型？"),
    "ask_model_and_year": (
        "Which {make} model is it, and what year?",
        "请问是{make}的哪款车型，哪一年的？",
    ),
    "ask_year": ("What year is your {vehicle}?", "请问您的{vehicle}是哪一年的？"),
    "unknown_vehicle": (
        "Sorry, I don't have sizes for that vehicle, so I can't quote for it. "
        "You can name another, or ask which vehicles I cover.",
        "抱歉，暂时没有这款车型的尺寸，无法报价。您可以换一辆车，或问我支持哪些车型。",
    ),
    "unknown_year": (
        "Sorry, I don't have sizes for {year}: I only cover {first} to {last}.",
        "抱歉，没有 {year} 年的尺寸，本店只支持 {first} 至 {last} 年的车型。",
    ),
    "driver": ("driver {inches} inches (${price})", "主驾 {inches} 英寸（${price}）"),
    "passenger": ("passenger {inches} inches (${price})", "副驾 {inches} 英寸（${price}）"),
    "rear": ("rear {inches} inches (${price})", "后窗 {inches} 英寸（${price}）"),
    "vehicle": ("{make} {model}", "{make}{model}"),
    "translated": ("{make} {model}", "{make}{local}（{model}）"),
    "comma": (", ", "、"),
    "space": (" ", ""),
    "quote": (
        "A {year} {vehicle} takes: {blades}. That is ${subtotal}, or ${total} as a set, at "
        "{percent_off}% off.",
        "{year} 款{vehicle}：{blades}。原价 ${subtotal}，整套优惠 {percent_off}%，价格 ${total}。",
    ),
    "haggled": (
        "I can make it {percent_off}% off: ${total} for the set.",
        "给您优惠 {percent_off}%，整套 ${total}。",
    ),
    "best_price": (
        "Sorry, ${total} is already my best price.",
        "抱歉，${total} 已经是最低价了。",
    ),
    "ask_to_buy": ("Would you like to order it?", "您要购买吗？"),
    "ask_again": (
        "Would you like the set for your {year} {vehicle}, at ${total}?",
        "{year} 款{vehicle}整套 ${total}，您要购买吗？",
    ),
    "quote_stands": (
        "The quote of ${total} stands if you change your mind.",
        "${total} 的报价为您保留，需要时告诉我。",
    ),
    "read_back": (
        "Please confirm: one set for a {year} {vehicle}, {blades}, ${total} in all at "
        '{percent_off}% off. Reply "yes" to place the order, or "no" not to.',
        "请确认订单：{year} 款{vehicle}雨刷一套，{blades}，优惠 {percent_off}% 后共 ${total}。"
        "回复“确认”即下单，回复“取消”则不下单。",
    ),
    "ordered": (
        "Order {number} is placed: one set for a {year} {vehicle}, ${total}. Thank you! "
        "As this is a sample shop, nothing is billed or shipped for it.",
        "订单 {number} 已下单：{year} 款{vehicle}雨刷一套，共 ${total}。谢谢！"
        "本店为示例，不会实际收款或发货。",
    ),
    "already_ordered": (
        'Order {number} is already placed, at ${total}. For a new one, say "another set" or '
        "name a vehicle.",
        "订单 {number} 已经下好了，共 ${total}。如需新订单，请说“再来一套”或告诉我车型。",
    ),
    "too_late": (
        "I can't change or cancel a placed order, but you may refuse it on pickup or delivery.",
        "已下的订单无法在此修改或取消，您可以在取货或收货时拒收。",
    ),
    "no_conversation": (
        "(This task names no conversation, so I won't remember it. Name one to order.)",
        "（此任务没有指定 conversation，我不会记住这条消息。如需下单，请指定一个。）",
    ),
}
_POSITIONS = ("driver", "passenger", "rear")
_SMALL_TALK = ("too_long", "unsure", "question", "thanks", "greeting")
_FACTS = {
    "first": catalog.YEARS[0],
    "last": catalog.YEARS[-1],
    "short": catalog.blade_price(20),
    "medium": catalog.blade_price(21),
    "long": catalog.blade_price(25),
    "percent_off": catalog.SET_PERCENT_OFF,
    "most": MESSAGE_CHARS,
}


def respond(turn: Turn, context: Context) -> str:
    voice = _Voice(context.state["language"])
    lines = [*_opening(turn), *_answers(turn), *_standing(turn)]
    if not context.conversation:
        lines.append("no_conversation")
    return voice.say(lines, turn.values | (turn.values["quote"] or {}) | {"number": turn.outcome})


def read_back(quote: dict[str, Any], context: Context) -> str:
    return _Voice(context.state["language"]).say(["read_back"], quote)


def _opening(turn: Turn) -> Iterator[str]:
    intents = turn.heard.intents
    if turn.stage == "greeting" and not intents - {"greeting"}:
        yield "welcome"
    elif "decline" in intents and not turn.changed and "haggle" not in intents:
        yield "too_late" if turn.stage == "done" else "decline"
    elif not (turn.changed or intents - set(_SMALL_TALK) or turn.heard.slots or turn.acted):
        yield next((each for each in _SMALL_TALK if each in intents), "puzzled")


def _answers(turn: Turn) -> Iterator[str]:
    yield from (topic for topic in TOPICS if topic in turn.heard.intents and topic != "price")
    if turn.heard.intents & {"price", "haggle"} and not turn.values["quote"]:
        yield "price"


def _standing(turn: Turn) -> Iterator[str]:
    """Where the sale stands, and what the shop needs next."""
    if turn.stage == "done":
        if "haggle" in turn.heard.intents:
            yield "too_late"
        yield "ordered" if turn.acted else "already_ordered"
    elif turn.values["quote"]:
        yield from _offer(turn)
    else:
        yield _missing(turn.values["make"], turn.values["model"], turn.values["year"])


def _offer(turn: Turn) -> list[str]:
    """The sentences about the offer. While confirming, the read-back gives the details."""
    heard, is_open = turn.heard, turn.stage == "confirming"
    if "haggled" in heard.slots:
        verdict = "haggled" if "haggled" in turn.changed else "best_price"
        return [verdict] if is_open else [verdict, "ask_to_buy"]
    if is_open:
        return []
    if heard.slots or "price" in heard.intents:
        return ["quote", "ask_to_buy"]
    return ["quote_stands" if "decline" in heard.intents else "ask_again"]


def _missing(make: str | None, model: str | None, year: int | None) -> str:
    if model and (make, model) not in catalog.VEHICLES:
        return "unknown_vehicle"
    if year and year not in catalog.YEARS:
        return "unknown_year"
    if not make:
        return "ask_vehicle"
    if not model:
        return "ask_model" if year else "ask_model_and_year"
    return "ask_year"


class _Voice:
    def __init__(self, language: str) -> None:
        self._language = language

    def say(self, lines: list[str], values: dict[str, Any]) -> str:
        facts = _FACTS | values | self._phrases(values)
        text = self._sentence("space").join(self._sentence(line, **facts) for line in lines)
        return in_traditional(text) if self._language == "zh-Hant" else text

    def _sentence(self, name: str, **facts: Any) -> str:
        english, chinese = _SENTENCES[name]
        return (english if self._language == "en" else chinese).format(**facts)

    def _phrases(self, values: dict[str, Any]) -> dict[str, str]:
        blades = (
            self._sentence(position, inches=inches, price=catalog.blade_price(inches))
            for position, inches in zip(_POSITIONS, values.get("inches", ()), strict=False)
        )
        comma = self._sentence("comma")
        return {
            "make": self._name(values["make"]),
            "vehicle": self._vehicle(values["make"], values["model"]),
            "vehicles": comma.join(self._vehicle(*each) for each in catalog.VEHICLES),
            "blades": comma.join(blades),
        }

    def _vehicle(self, make: str | None, model: str | None) -> str:
        local = self._name(model)
        sentence = "vehicle" if local == model else "translated"
        return self._sentence(sentence, make=self._name(make), model=model, local=local)

    def _name(self, name: str | None) -> str:
        _, chinese = (vehicles.MAKES | vehicles.MODELS).get(name or "", ("", ""))
        return chinese.partition("|")[0] if chinese and self._language != "en" else name or ""

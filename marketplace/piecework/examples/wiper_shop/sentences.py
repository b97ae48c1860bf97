# ruff: noqa: RUF001
"""All that the shop says, in English and in simplified Chinese. Its policies are invented."""

SENTENCES = {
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

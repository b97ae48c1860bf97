"""A refusal says its cause once, in the sender's terms, with the way out."""

from piecework_schemas import limits
from tests.harness import ok

COUNT = {"capability": "text.count_words", "input": {"text": "a"}}
ORDERS = [
    ({"prefer": "cheap"}, "Choose one of: balanced, cost, quality, speed."),
    ({"on_failure": "stop"}, '"stop" is not a choice here. Choose one of: rollback, skip.'),
    ({"allow": []}, "leave allow out"),
    ({"max_price": True}, "true is not an amount"),
    ({"input": {"text": 3}}, "string"),
    ({"input": {"text": "a", "page_url": "not a url"}}, "[Hh]"),
    ({"input": {"text": "x" * limits.TASK_BYTES}}, "upload it as a file"),
]


async def test_refusals(market, seller, customer):
    await seller.sell(ok(word_count=3))
    cases = [(customer, "/v1/tasks", COUNT | terms, words) for terms, words in ORDERS] + [
        (customer, "/v1/keys", {"name": "k", "scopes": ["all"]}, "buy, manage, read, sell"),
        (market.operator, "/v1/accounts/alice/credits", {"amount": None}, "null is not an amount"),
    ]
    for party, path, body, words in cases:
        detail = (await party.post(path, body)).json()["detail"]
        assert detail.count(words) == 1, detail

"""An imported agent's error is laid at the right party, and names the field that it is about."""

import json

import pytest

from piecework_adapters.connectors.http_responses import failure_in_body, failure_of
from piecework_adapters.net.outbound import Response

INPUT = {"query": {"zone": "Mars/X", "page_token": "t-1"}}


def failure(status, body, input=INPUT):
    if status == 200:
        return failure_in_body(body, input)
    return failure_of(
        Response(status, {}, json.dumps(body).encode()), is_repeatable=True, input=input
    )


@pytest.mark.parametrize(
    ("status", "text", "code"),
    [
        (400, "Something is wrong.", "invalid_input"),
        (400, "Invalid page token.", "invalid_input"),
        (200, "No matching location found.", "invalid_input"),
        (403, "You may not read Mars/X.", "invalid_input"),
        (500, "Unknown time zone: Mars/X", "invalid_input"),
        (200, "No time zone found with key Mars/X", "invalid_input"),
        (200, "zone must be an IANA name", "invalid_input"),
        (400, "API key not valid. Please pass a valid API key.", "http_400"),
        (400, "API_KEY_INVALID", "http_400"),
        (404, "The access token has expired.", "http_404"),
        (422, "Invalid key.", "http_422"),
        (400, "Your credit balance is too low.", "http_400"),
        (403, "Forbidden", "http_403"),
        (500, "The database failed while reading Mars/X", "http_500"),
        (200, "invalid_auth", "upstream_error"),
        (200, "The monthly quota is spent.", "upstream_error"),
    ],
)
def test_the_text_of_an_error_says_whose_it_is(status, text, code):
    assert failure(status, {"error": text}).code == code


def test_a_code_alone_can_say_that_the_key_is_bad():
    assert failure(400, {"code": "InvalidApiKey"}).code == "http_400"


@pytest.mark.parametrize("input", [{"city": "invalid api key <b>"}, {"api_key": "mine"}])
def test_a_customer_cannot_put_the_blame_on_the_sellers_key(input):
    assert failure(400, {"error": "No: invalid api key &lt;b"}, input).code == "invalid_input"


def test_a_text_about_the_sellers_key_is_withheld():
    refused = failure(400, {"error": {"message": "Incorrect API key provided: sk-ab…yz."}})
    assert (
        refused.message
        == "The agent answered HTTP 400. Its seller must set or renew its credential."
    )


@pytest.mark.parametrize(
    "body",
    [
        {"detail": [{"type": "x", "loc": ["query", "zone"], "msg": "is wrong"}]},
        {"zone": ["is wrong"]},
        {"title": "Refused", "errors": {"zone": ["is wrong"]}},
        {"errors": {"zone": "is wrong"}},
        {"errors": [{"field": "zone", "message": "is wrong"}]},
        {"errors": [{"source": {"pointer": "/data/zone"}, "detail": "is wrong"}]},
        {"error": {"param": "zone", "message": "is wrong"}},
        {"error": {"issues": [{"path": ["zone"], "message": "is wrong"}]}},
        {"title": "Refused", "invalid-params": [{"name": "zone", "reason": "is wrong"}]},
    ],
)
def test_a_422_names_its_field(body):
    assert failure(422, body).message.endswith("zone: is wrong")

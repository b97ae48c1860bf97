"""The OpenAPI document keeps to one way of naming and answering."""

import re

import pytest


@pytest.fixture
async def document(market):
    return await market.stranger.read("/openapi.json")


async def test_operations_are_named_and_answer_like_their_siblings(document):
    ids = []
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            ids.append(id := operation["operationId"])
            status, answer = next(iter(operation["responses"].items()))
            is_page = "Page'" in str(answer)
            assert re.fullmatch("[a-z]+(_[a-z0-9]+)+", id)
            assert re.fullmatch(r"(/([a-z0-9.-]+|\{[a-z]+\}))+", path)
            assert (status == "204") == (method == "delete") or method == "post", id
            assert status == "201" or not id.startswith("create_"), id
            if method == "get" and path.startswith("/v1"):
                assert is_page == id.startswith(("list_", "search_")), id
    assert len(ids) == len(set(ids))


async def test_schemas_suit_clients_in_any_language(document):
    schemas = document["components"]["schemas"]
    assert [name for name in schemas if not re.fullmatch("[A-Z][A-Za-z0-9]+", name)] == []
    assert "(?!" not in str(schemas)
    assert "whole task may cost" in schemas["TaskRequest"]["properties"]["max_price"]["description"]
    assert "days and months" in schemas["NewAccount"]["properties"]["time_zone"]["description"]

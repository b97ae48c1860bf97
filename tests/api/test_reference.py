"""The OpenAPI document keeps to one way of naming and answering."""

import re

import pytest
from jsonschema_rs import validate

from tests.harness import ok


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
            if path.startswith("/openai/"):
                continue  # Its statuses are OpenAI's.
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


def parts_of(value):
    if isinstance(value, dict):
        yield value
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from parts_of(each)


async def test_generated_types_neither_refuse_a_request_nor_doubt_an_answer(document):
    """openapi-typescript requires a key with a `default`, and allows none in a bare object."""
    typed = [part for part in parts_of(document) if {"type", "anyOf", "$ref", "enum"} & set(part)]
    assert [part for part in typed if "default" in part] == []
    objects = [part for part in typed if part.get("type") == "object"]
    assert [
        each for each in objects if not {"properties", "additionalProperties"} & set(each)
    ] == []
    schemas = document["components"]["schemas"]
    assert {"total", "compensation"} == set(schemas["TaskCharge"]["required"])
    assert set(schemas["Step"]["required"]) == set(schemas["Step"]["properties"])
    assert ("base" in schemas["PriceOutput"]["required"], schemas["TaskRequest"]["required"]) == (
        True,
        [],
    )


async def test_real_answers_fit_their_schemas(document, seller, customer):
    await seller.sell(ok(word_count=3))
    task = (await customer.order(capability="text.count_words", input={"text": "a"})).json()
    answers = {
        "/v1/tasks/{id}": f"/v1/tasks/{task['id']}",
        "/v1/agents/{account}/{name}": "/v1/agents/acme/agent",
    }
    plain = (path for path, each in document["paths"].items() if "get" in each and "{" not in path)
    checked = 0
    for template, path in (answers | {path: path for path in plain}).items():
        content = document["paths"][template]["get"]["responses"].get("200", {}).get("content", {})
        schema = content.get("application/json", {}).get("schema")
        for party in (customer, seller, customer.market.operator) if schema else ():
            if (answer := await party.get(path)).status_code == 200:
                validate(schema | {"components": document["components"]}, answer.json())
                checked += 1
    assert checked > 50


async def test_renaming_a_function_does_not_rename_its_operation(document):
    """Generated clients name their methods after these."""
    operations = [each for path in document["paths"].values() for each in path.values()]
    assert sorted(each["operationId"] for each in operations) == OPERATION_IDS.split()
    tags = {tag for each in operations for tag in each["tags"]}
    assert tags == {tag["name"] for tag in document["tags"]}


OPERATION_IDS = """
accept_opportunities accept_terms add_case add_cases admit_seller amend_field appeal_quarantine
approve_field approve_fields begin_comparison cancel_batch cancel_response cancel_subscription
cancel_task change_own_account change_settings change_site change_subscription check_closing
close_account close_statements complete_chat confirm_keys confirm_payouts contest_task
create_account create_batch create_key create_onboarding_link create_plan create_quote
create_response create_schedule create_sign_in_link create_subscription create_task create_topup
create_webhook delete_agent delete_batch delete_budget delete_case delete_cases delete_file
delete_response delete_schedule delete_webhook deprecate_field dismiss_dispute
download_batch_results download_file edit_agent edit_key edit_schedule erase_agent_memory
erase_conversation erase_memory erase_task estimate_comparison export_account export_dictionary
get_account_balance get_activity get_agent get_agent_card get_attempt_log get_audit get_auto_topup
get_balance get_batch get_billing_details get_bulk_refund get_capability get_checklist
get_comparison get_earnings get_field get_file get_health get_import get_label_usage get_liveness
get_model get_own_account get_own_key get_payment_setup get_payout get_payout_account get_quote
get_readiness get_recovery get_response get_revenue get_schedule get_settings get_sign_up get_site
get_statement get_statement_csv get_statement_pdf get_subscription get_task get_task_rating
get_task_receipt get_task_request get_terms get_topup get_topup_receipt get_topup_receipt_pdf
get_trace get_upstream_credential get_usage get_version grant_credit import_agent import_dictionary
issue_credentials list_accounts list_agent_attempts list_agents list_attempts list_batch_rows
list_batches list_budgets list_bulk_refunds list_capabilities list_cases list_common_fields
list_comparisons list_consents list_contests list_conversations list_decisions list_deliveries
list_entries list_evidence list_examples list_failed_undos list_field_history list_field_usage
list_fields list_files list_high_billers list_imports list_instances list_keys list_lost_payouts
list_members list_models list_notes list_opportunities list_payout_items list_payouts list_plans
list_price_rises list_proposals list_quarantines list_restored_keys list_reviews list_schedule_runs
list_schedules list_standings list_statement_lines list_statements list_subscriptions
list_task_routing list_tasks list_topup_refunds list_topups list_versions list_webhooks merge_field
pause_agent pause_schedule post_result promote_agent promote_field propose_field publish_agent
quarantine_agent rate_task recall_notes receive_stripe_event reconcile_books record_payout
record_payout_return refund_agent refund_task refund_topup refund_wallet reinstate_account
reinstate_agent reject_contest reject_field release_quarantine remove_member
remove_upstream_credential reply_to_task requalify_agent reset_second_factor resolve_failed_undo
resume_agent resume_batch resume_schedule retire_plan retire_version return_from_checkout revoke_key
roll_back_agent run_payouts run_schedule run_trial search_catalog serve_a2a serve_mcp set_auto_topup
set_billing_details set_budget set_canary set_contract set_price set_sign_up set_take_rate
set_upstream_credential sign_up stream_task_events suspend_account suspend_agent take_back_credit
turn_off_auto_topup uphold_contest uphold_quarantine upload_file withdraw_admission withdraw_import
withdraw_proposal
"""

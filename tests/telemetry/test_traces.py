"""The real SDK exports OTLP to a collector on loopback."""

import pytest
from aiohttp import web
from opentelemetry import trace
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from piecework import Agent, Context
from piecework.server.telemetry.context import TraceContext
from tests.harness import FAST_TIMERS, eventually, failure, manifest, never, ok
from tests.harness.markets import capability
from tests.harness.metrics import scrape
from tests.harness.web_apis import completion, web_api

TRACE, CALLER = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
TRACEPARENT = f"00-{TRACE}-{CALLER}-01"
MARKER = "marker7f3a"


@pytest.fixture
async def collector(monkeypatch):
    async with web_api(lambda _: web.Response()) as api:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", api.url)
        yield api


@pytest.fixture
async def market(collector, deployment):
    return await deployment.start(**FAST_TIMERS)


@pytest.fixture
def agents_spans(monkeypatch):
    """The global provider can be set only once, so it is swapped underneath."""
    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(exporter := InMemorySpanExporter()))
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", provider)
    return exporter.get_finished_spans


def collected(collector):
    """By their ids."""
    return {
        span.span_id.hex(): span
        for seen in collector.seen
        for resource in ExportTraceServiceRequest.FromString(seen.body).resource_spans
        for scope in resource.scope_spans
        for span in scope.spans
    }


def facts(span):
    return {each.key: each.value.string_value for each in span.attributes}


def ancestry(links, id):
    """The names from a span up to the root, and then the id that the root hangs from."""
    names = []
    while id in links:
        name, id = links[id]
        names.append(name)
    return [*names, id]


def links_of(spans):
    return {id: (span.name, span.parent_span_id.hex()) for id, span in spans.items()}


def context_given(endpoint, number=-1):
    given = endpoint.requests[number][0]["traceparent"]
    assert given == endpoint.calls[number]["traceparent"]
    return TraceContext.parse(given)


async def order(customer, traceparent, capability="text.count_words"):
    request = {"capability": capability, "input": {"text": MARKER}}
    headers = {"prefer": "wait=30", "traceparent": traceparent}
    return await customer.send("/v1/tasks", request, headers=headers)


async def test_a_callers_trace_runs_through_an_agent_and_its_hire(
    market, collector, seller, customer, agents_spans
):
    answers = [failure(MARKER, MARKER, retryable=True), ok(word_count=3)]
    hired = await seller.sell(lambda _: answers.pop(0), price="0.01")
    developer = await market.account("developer", "1.00")
    agent = Agent("boss", version="1.0.0", description="Hires.")

    @agent.capability("text.work", outputs=["message"], price="0.05")
    async def work(text: str, context: Context):
        """Hires a counter."""
        with trace.get_tracer("boss").start_as_current_span("thinking"):
            await context.call("text.count_words", {"text": text})
        return {"message": text}

    async with agent.serving(market.url, developer.key):
        assert (await scrape(market.operator)).total("instances_online") == 1
        task = await order(customer, TRACEPARENT, "text.work")
    await market.stop()

    spans = collected(collector)
    links = links_of(spans) | {
        f"{span.context.span_id:016x}": (span.name, f"{span.parent.span_id:016x}")
        for span in agents_spans()
    }
    assert ancestry(links, context_given(hired).parent_id) == [
        *("attempt text.count_words", "step text.count_words", "task", "thinking", "text.work"),
        *("attempt text.work", "step text.work", "task", CALLER),
    ]
    assert (len(spans), {span.trace_id.hex() for span in spans.values()}) == (7, {TRACE})
    failed = spans[context_given(hired, 0).parent_id]
    assert (facts(failed)["error.type"], failed.status.code) == ("error", 2)
    assert failed.end_time_unix_nano < spans[context_given(hired).parent_id].start_time_unix_nano
    [root] = [facts(span) for span in spans.values() if span.parent_span_id.hex() == CALLER]
    assert (root["piecework.task.id"], root["piecework.charge"]) == (task["id"], "0.050000")
    assert not any(MARKER.encode() in seen.body for seen in collector.seen)


async def test_a_trace_outlives_the_process_that_began_it(
    deployment, market, collector, seller, customer
):
    agent = await seller.sell(never)
    task = await customer.task(wait=0.01)
    await eventually(lambda: agent.calls)
    agent.answer = ok(word_count=3)
    await market.stop()
    heir = await deployment.start(**FAST_TIMERS)

    assert (await customer.at(heir).wait_for(task))["status"] == "completed"
    assert (await scrape(heir.operator)).total("adoptions_total") == 1
    await heir.stop()

    first, last, spans = context_given(agent, 0), context_given(agent), collected(collector)
    assert {span.trace_id.hex() for span in spans.values()} == {first.trace_id} == {last.trace_id}
    names = ["attempt text.count_words", "step text.count_words", "task", ""]
    assert ancestry(links_of(spans), last.parent_id) == names


async def test_an_unsampled_trace_reaches_an_imported_agent_and_sends_no_span(
    market, collector, seller, customer
):
    async with web_api(completion("Hello.")) as api:
        routes = {"text.chat": {}}
        runtime = {"kind": "openai", "url": api.url, "model": "m", "routes": routes}
        chat = capability("text.chat", outputs=["reply"], mapping={"text": "message"})
        await seller.send("/v1/agents", manifest(chat, runtime=runtime))
        await order(customer, f"00-{TRACE}-{CALLER}-00", "text.chat")
    await market.stop()

    given = TraceContext.parse(api.seen[0].headers["traceparent"])
    assert (given.trace_id, given.is_sampled, collector.seen) == (TRACE, False, [])


async def test_switched_off_it_passes_nothing_on(deployment):
    market = await deployment.start()
    seller, customer = await market.account("acme"), await market.account("alice", "1.00")
    agent = await seller.sell(ok(word_count=3))
    await order(customer, TRACEPARENT)
    assert "traceparent" not in agent.calls[0] | agent.requests[0][0]


@pytest.mark.parametrize(
    ("traceparent", "is_valid"),
    [
        (f"00-{TRACE}-{CALLER}-03", True),
        (f"01-{TRACE}-{CALLER}-01-more", True),
        (f"00-{TRACE}-{CALLER}-01-more", False),
        (f"ff-{TRACE}-{CALLER}-01", False),
        (f"00-{'0' * 32}-{CALLER}-01", False),
        (f"00-{TRACE}-{'0' * 16}-01", False),
        (TRACEPARENT.upper(), False),
        (f"{TRACEPARENT}\n", False),
        ("", False),
    ],
)
def test_only_a_valid_traceparent_is_continued(traceparent, is_valid):
    assert TraceContext.parse(traceparent) == ((TRACE, CALLER, True) if is_valid else None)

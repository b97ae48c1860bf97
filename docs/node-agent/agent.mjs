// An agent on NATS, as ../agent-protocol.md describes. Run: npm install && node agent.mjs
import { setTimeout as sleep } from "node:timers/promises";
import { rootCertificates } from "node:tls";
import { connect, jwtAuthenticator, wsconnect } from "@nats-io/transport-node";

const { PIECEWORK_URL = "http://127.0.0.1:8400", PIECEWORK_API_KEY } = process.env;
const BUSY = { status: "error", code: "busy", retryable: true, nothing_done: true };
const FAILED = { status: "error", code: "failed", message: "The agent failed." };

const manifest = {
  name: "node-counter",
  version: "1.1.0",
  description: "Counts words, in Node.",
  capabilities: [{
    id: "text.count_words", description: "Counts the words in a text.",
    inputs: ["text"], outputs: ["word_count"], price: { base: "0.001" },
  }, {
    id: "text.read_back", description: "Says a message back, a word at a time.",
    inputs: ["message"], outputs: ["reply"], streams: "reply", price: { base: "0.001" },
  }],
};

// Your work goes here. `signal` aborts once nobody waits for the result, and `report` sends an update.
async function work({ capability, input }, signal, report) {
  if (capability === "text.count_words") return { word_count: input.text.match(/\S+/g)?.length ?? 0 };
  report({ status: "progress", message: "Reading it back" });
  for (const text of input.message.split(/(?<= )/)) {
    report({ status: "delta", text });
    await sleep(20, null, { signal });
  }
  return { reply: input.message };
}

const attempts = new Map(); // by id: {reply, run, timer, deadline}, until acknowledged or given up
const runs = new Map(); // by step: {step, abort, deltas, result}, while any attempt needs it
let capacity = 100, nats, credentials, group;

function publish(subject, body) {
  try {
    nats.publish(subject, JSON.stringify(body));
  } catch (error) {
    console.error(`Not sent: ${error.message}`); // whatever matters is repeated
  }
}

const running = () => [...attempts].filter(([, { run }]) => !run.result).map(([id]) => id);
const beat = () => publish(credentials.heartbeat_subject, { capacity, running: running() });

function assign(assignment, reply) {
  const id = assignment.attempt_id, known = attempts.get(id);
  if (known) return known.run.result && publish(reply, known.run.result);
  const step = [assignment.step_id, assignment.capability, assignment.replies?.length ?? 0].join();
  if (!runs.has(step) && running().length >= capacity) return publish(reply, BUSY);
  const run = runs.get(step) ?? start(step, assignment), ms = assignment.timeout_seconds * 1000;
  attempts.set(id, { reply, run, deadline: Date.now() + ms, timer: setTimeout(forget, ms, id) });
  if (run.result) answer(id);
  else run.deltas.forEach((delta) => publish(`${reply}.stream`, delta)); // what it has missed
}

function start(step, assignment) {
  const run = { step, abort: new AbortController(), deltas: [] };
  runs.set(step, run);
  // The work begins a moment later, when `assign` has recorded the attempt.
  Promise.resolve().then(() => work(assignment, run.abort.signal, (each) => report(run, each))).then(
    (data) => finish(run, { status: "ok", data }),
    (error) => finish(run, FAILED, error),
  );
  return run;
}

function report(run, update) {
  if (update.status === "delta") run.deltas.push(update = { ...update, index: run.deltas.length });
  for (const each of attempts.values()) if (each.run === run) publish(`${each.reply}.stream`, update);
}

function finish(run, result, error) {
  if (run.abort.signal.aborted) return;
  if (error) report(run, { status: "log", message: error.stack ?? String(error) });
  run.result = result;
  if (result.status !== "ok") runs.delete(run.step); // the step's next attempt is new work
  for (const [id, attempt] of attempts) if (attempt.run === run) answer(id);
}

function answer(id, pause = 2000) {
  const attempt = attempts.get(id);
  if (Date.now() > attempt.deadline + 60_000) return forget(id);
  publish(attempt.reply, attempt.run.result);
  clearTimeout(attempt.timer);
  attempt.timer = setTimeout(answer, pause, id, Math.min(2 * pause, 15_000));
}

function forget(id) {
  const { run, timer } = attempts.get(id) ?? {};
  if (!attempts.delete(id)) return;
  clearTimeout(timer);
  if ([...attempts.values()].some((other) => other.run === run)) return;
  run.abort.abort();
  if (runs.get(run.step) === run) runs.delete(run.step);
}

function control(message) {
  if (message.type === "acknowledge") message.attempts.forEach(forget);
  if (message.type === "cancel") forget(message.attempt);
}

async function post(path, body) {
  const response = await fetch(PIECEWORK_URL + path, {
    method: "POST",
    headers: { Authorization: `Bearer ${PIECEWORK_API_KEY}`, "Content-Type": "application/json" },
    body: JSON.stringify(body),
    signal: AbortSignal.timeout(10_000),
  });
  if (response.ok) return response.json();
  throw Object.assign(new Error(await response.text()), { status: response.status });
}

// Opens a connection with fresh credentials, and only then lets go of the old one.
async function renew(listing) {
  const request = { version: manifest.version, instance: credentials?.instance };
  credentials = await post(`/v1/agents/${listing}/credentials`, request);
  const { urls, jwt, seed, ca_certificates } = credentials;
  const url = new URL(urls[Math.floor(Math.random() * urls.length)]);
  const ca = ca_certificates && [...rootCertificates, ca_certificates];
  const isWebSocket = url.protocol.startsWith("ws"); // That needs Node 22 or later.
  const fresh = await (isWebSocket ? wsconnect : connect)({
    servers: isWebSocket ? url.href : url.host,
    reconnect: false,
    // A frozen node closes nothing. On a slow uplink, send large results over another connection.
    pingInterval: 1000, maxPingOut: 3, timeout: 2000,
    authenticator: jwt ? jwtAuthenticator(jwt, Buffer.from(seed)) : undefined,
    // Without `host`, this client checks an IP address's certificate against "localhost".
    tls: !isWebSocket && (ca || url.protocol === "tls:") ? { ca, host: url.hostname } : undefined,
  });
  if (!nats || nats.isClosed()) group = crypto.randomUUID(); // A frozen node stays in the old one.
  const on = (subject, handle, queue) => fresh.subscribe(subject, {
    queue, callback: (error, message) => error ? console.error(error) : handle(message),
  });
  on(credentials.work_subject, (message) => assign(message.json(), message.reply), group);
  on(credentials.control_subject, (message) => control(message.json()));
  on(credentials.roll_call_subject, beat);
  const old = nats;
  nats = fresh;
  beat();
  await fresh.flush();
  if (old && !old.isClosed()) await old.drain();
}

async function keepConnected(listing) {
  for (let pause = 100, heart; ; await sleep(pause)) {
    try {
      await renew(listing);
      heart ??= setInterval(beat, credentials.heartbeat_seconds * 1000);
      pause = 100;
      await Promise.race([nats.closed(), sleep(credentials.lifetime_seconds * 500)]);
    } catch (error) {
      if (error.status === 401) throw error;
      console.error(`Trying again: ${error.message}`);
      pause = Math.min(2 * pause, 10_000);
    }
  }
}

async function drain() {
  capacity = 0;
  if (credentials) beat();
  while (running().length) await sleep(100);
  for (let waited = 0; attempts.size && waited < 5000; waited += 100) await sleep(100);
  if (nats && !nats.isClosed()) await nats.drain();
  process.exit();
}

process.once("SIGTERM", drain).once("SIGINT", drain);
const { name: listing } = await post("/v1/agents", manifest);
console.log(`Published ${listing}`);
await keepConnected(listing);

// Vercel's AI SDK with its defaults. The argument names the journey.
import { createOpenAI } from "@ai-sdk/openai";
import { generateText, Output, streamText } from "ai";
import { z } from "zod";

const login = { baseURL: `${process.env.PIECEWORK_URL}/openai/v1`, apiKey: process.env.PIECEWORK_API_KEY };
const piecework = createOpenAI(login);

async function streamed(options) {
  let error;
  const result = streamText({ ...options, onError: (event) => (error = event.error.message) });
  let text = "";
  for await (const piece of result.textStream) text += piece;
  return error ? { error } : { text, tokens: (await result.usage).totalTokens };
}

async function buying() {
  const model = piecework("shop.chat");
  const asked = { role: "user", content: "I am Ada." };
  const first = await generateText({ model, system: "Be brief.", messages: [asked] });
  const messages = [asked, ...first.response.messages, { role: "user", content: "Who am I?" }];
  const counted = await generateText({
    model: piecework("text.count_words"),
    prompt: "one two three",
    output: Output.object({ schema: z.object({ word_count: z.number() }) }),
  });
  const failures = [];
  for (const each of [piecework("acme.first"), piecework.chat("acme.second")]) {
    const failing = { model: each, prompt: "Fail" };
    failures.push(await generateText(failing).catch((error) => error.message));
    failures.push((await streamed(failing)).error);
    failures.push((await streamed({ ...failing, headers: { Prefer: "wait=0" } })).error);
  }
  return {
    first: [first.text, first.finishReason, first.usage.inputTokens, first.usage.outputTokens],
    second: await streamed({ model, messages }),
    counted: counted.output,
    failures,
  };
}

// The first connection breaks once the agent has the call, which its task's status shows.
async function retrying() {
  const breaking = new AbortController();
  const headers = { Authorization: `Bearer ${login.apiKey}` };
  const watching = setInterval(async () => {
    const { items } = await (await fetch(`${process.env.PIECEWORK_URL}/v1/tasks`, { headers })).json();
    if (items[0]?.status !== "executing") return;
    clearInterval(watching);
    breaking.abort();
  }, 100);
  let tries = 0;
  const unreliable = (url, request) =>
    tries++
      ? fetch(url, request)
      : fetch(url, { ...request, signal: breaking.signal }).catch((cause) => {
          throw new TypeError("fetch failed", { cause });
        });
  const model = createOpenAI({ ...login, fetch: unreliable })("text.count_words");
  return { ...(await streamed({ model, prompt: "one two three" })), tries };
}

console.log(JSON.stringify(await { buying, retrying }[process.argv[2]]()));

// Connects the official MCP client with OAuth. It posts the consent page's URL to the address in
// its argument, and is given the URL that the browser was sent back to.
import { Client, StreamableHTTPClientTransport, UnauthorizedError } from "@modelcontextprotocol/client";

const [browser] = process.argv.slice(2);
const saved = {};
const authProvider = {
  redirectUrl: `${browser}/callback`,
  clientMetadata: {
    client_name: "TypeScript host",
    redirect_uris: [`${browser}/callback`],
    token_endpoint_auth_method: "client_secret_basic",
  },
  clientInformation: () => saved.client,
  saveClientInformation: (client) => void (saved.client = client),
  tokens: () => saved.tokens,
  saveTokens: (tokens) => void (saved.tokens = tokens),
  codeVerifier: () => saved.verifier,
  saveCodeVerifier: (verifier) => void (saved.verifier = verifier),
  discoveryState: () => saved.discovery,
  saveDiscoveryState: (discovery) => void (saved.discovery = discovery),
  async redirectToAuthorization(url) {
    const answer = await fetch(`${browser}/open`, { method: "POST", body: url.href });
    saved.callback = new URL(await answer.text());
  },
};

const newTransport = () =>
  new StreamableHTTPClientTransport(new URL("/mcp", process.env.PIECEWORK_URL), { authProvider });
const client = new Client({ name: "host", version: "1.0.0" });
const unauthorized = newTransport();
try {
  await client.connect(unauthorized);
} catch (error) {
  if (!(error instanceof UnauthorizedError)) throw error;
  await unauthorized.finishAuth(saved.callback.searchParams);
  await client.connect(newTransport());
}

const count = async (text) =>
  (await client.callTool({ name: "text_count_words", arguments: { text } })).structuredContent;
const results = [await count("one two")];
const before = saved.tokens.refresh_token;
saved.tokens = { ...saved.tokens, access_token: "expired" };
results.push(await count("one two three"));
console.log(JSON.stringify({ results, rotated: saved.tokens.refresh_token !== before }));
await client.close();

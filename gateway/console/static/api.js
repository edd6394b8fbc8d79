import { $, say } from "./dom.js";
import { keep, recall } from "./session.js";

// A connection may die without a sign, and the next poll waits for this one.
const GIVE_UP_MS = 30_000;

let key = recall("key") ?? "";
let alerted = null;

export class Unreachable extends Error {}
export class KeyRefused extends Error {}

export const hasKey = () => key !== "";

export function useKey(chosen) {
  key = chosen;
  keep("key", key);
}

function keyHeader(sent) {
  // A proxy with its own login needs Authorization, but only Basic can carry every character.
  if (/^[ -~]*$/.test(sent)) return sent ? { "x-api-key": sent } : {};
  return { authorization: `Basic ${btoa(String.fromCharCode(...new TextEncoder().encode(`:${sent}`)))}` };
}

async function failure(response) {
  const { error } = await response.json().catch(() => ({}));
  const Kind = error?.code === "invalid_api_key" ? KeyRefused : Error;
  const problem = error?.message ? new Kind(error.message) : new Unreachable(`The gateway could not be reached: status ${response.status}.`);
  return Object.assign(problem, { id: response.headers.get("x-request-id"), status: response.status });
}

export async function call(path, { body, signal, sentKey = key } = {}) {
  // Over plain HTTP behind a proxy, only this header shows that the page is the gateway's own.
  const posting = body && { "content-type": "application/json", "x-llama-gateway-console": "1" };
  const request = { method: body ? "POST" : "GET", headers: { ...posting, ...keyHeader(sentKey) }, body: JSON.stringify(body), signal };
  // The page's address may hold credentials, which fetch refuses.
  const response = await fetch(new URL(path, location.origin + location.pathname), request).catch(() => {
    throw new Unreachable("The gateway could not be reached.");
  });
  if (response.ok) return response;
  throw await failure(response);
}

export async function read(path, options) {
  const response = await call(path, { signal: AbortSignal.timeout(GIVE_UP_MS), ...options });
  return response.json().catch(() => {
    throw new Unreachable("The gateway's answer broke off.");
  });
}

export function showAlert(error) {
  alerted = error;
  say($("alert-text"), error?.message ?? "");
  $("alert").hidden = !error;
}

$("alert-close").onclick = () => showAlert(null);

// An answer from the gateway disproves these two.
export function dropStaleAlert() {
  if (alerted instanceof Unreachable || alerted instanceof KeyRefused) showAlert(null);
}

export async function command(path, body) {
  showAlert(null);
  await call(path, { body }).catch(showAlert);
  dispatchEvent(new Event("refresh"));
}

export async function* chunks(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  const next = () =>
    reader.read().catch(() => {
      throw new Unreachable("The connection to the gateway broke.");
    });
  let rest = "";
  for (let part = await next(); !part.done; part = await next()) {
    const lines = (rest + part.value).split("\n");
    rest = lines.pop();
    for (const line of lines) if (line.startsWith("data: {")) yield JSON.parse(line.slice(6));
  }
}

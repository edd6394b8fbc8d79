import { $, say } from "./dom.js";

export async function call(path, body, signal) {
  // Over plain HTTP behind a proxy, only this header shows that the page is the gateway's own.
  const headers = { "content-type": "application/json", "x-llama-gateway-console": "1" };
  const post = body && { method: "POST", headers, body: JSON.stringify(body) };
  // The page's address may hold credentials, which fetch refuses.
  const response = await fetch(new URL(path, location.origin + location.pathname), { ...post, signal });
  if (response.ok) return response;
  const problem = await response.json().catch(() => ({}));
  throw new Error(problem.error?.message ?? `The gateway answered ${response.status}.`);
}

export const read = async (path) => (await call(path)).json();

export async function command(path, body) {
  say($("alert"), "");
  await call(path, body).catch((error) => say($("alert"), error.message));
  dispatchEvent(new Event("refresh"));
}

export async function* chunks(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let part = await reader.read(); !part.done; part = await reader.read()) {
    const lines = (rest + part.value).split("\n");
    rest = lines.pop();
    for (const line of lines) if (line.startsWith("data: {")) yield JSON.parse(line.slice(6));
  }
}

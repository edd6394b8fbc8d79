// One finished request, as the inspector shows it.
import { badge, duration, el, facts, speed } from "./dom.js";

const JSON_TOKEN = /"(?:[^"\\]|\\.)*"|\{\s*\}|\[\s*\]|[{}[\],:]|[^\s"{}[\],:]+/g;
const DEEPEST_INDENT = 40;

const words = (name) => name.replaceAll("_", " ");
const counted = (kinds) => Object.entries(kinds).map(([kind, count]) => words(kind) + (count > 1 ? ` ×${count}` : ""));
const SECOND_TRY = /^(retry|continued|cache full)/;
const recovery = (kind) => (SECOND_TRY.test(kind) ? kind : `early end: ${kind}`);
// A fallback has a mark of its own.
export const repairs = ({ repairs: mended, recoveries: { fallback, ...others } }) => [...counted(mended), ...counted(others).map(recovery)];
export const title = (request) => request.model || request.asked_model || request.path || request.route;

// Only the spacing changes. A parsed value would lose large numbers, repeated keys and their order.
function indented(text) {
  try {
    JSON.parse(text);
  } catch {
    return text;
  }
  let depth = 0;
  const line = () => `\n${"  ".repeat(Math.min(depth, DEEPEST_INDENT))}`;
  const spaced = (token) => {
    if (token === "{" || token === "[") depth += 1;
    if (token === "}" || token === "]") depth -= 1;
    if (["{", "[", ","].includes(token)) return token + line();
    if (["}", "]"].includes(token)) return line() + token;
    return token === ":" ? ": " : token;
  };
  return text.match(JSON_TOKEN).map(spaced).join("");
}

function pane(heading, text, whyEmpty) {
  return el("div.card", el("h2", heading), text ? Object.assign(el("pre", text), { tabIndex: 0 }) : el("p.dim", whyEmpty));
}

function whyNoReply({ relayed, outcome, finish }) {
  if (relayed) return "Another gateway ran the model, and holds the prompt and the reply.";
  if (outcome !== "ok") return "The request ended before any of this was captured.";
  return finish ? "The reply was empty." : "This route's reply is not captured.";
}

function panes(request) {
  const { text, forwarded, message, relayed, outcome } = request;
  if (!text) return el("p.note.dim", "No text is held for this request. With “Capture text” on, new requests keep theirs in memory.");
  const sent = pane("What the client sent", indented(text.sent), "No body was read.");
  const delivered = pane("What the client got", text.delivered, message ? "Only the error above." : whyNoReply(request));
  if (!text.prompt && !text.said) {
    const uncaptured = pane("The prompt and the reply", "", "They are not captured for this route, only for chat.");
    return el("div.grid.pairs", sent, outcome === "ok" && !relayed ? uncaptured : delivered);
  }
  return el(
    "div.grid.pairs",
    sent,
    forwarded ? pane("What the worker was asked to render", indented(text.prompt)) : pane("The rendered prompt", text.prompt),
    pane(forwarded ? "What the model said, as the worker parsed it" : "What the model really said", text.said, whyNoReply(request)),
    delivered,
  );
}

function partingPanes({ before, now }) {
  const [old, fresh] = [[...before], [...now]];
  let shared = 0;
  while (shared < old.length && old[shared] === fresh[shared]) shared += 1;
  const side = (heading, letters) => {
    const text = el("pre", letters.slice(0, shared).join(""), el("mark", letters.slice(shared).join("")));
    return el("div.card", el("h2", heading), Object.assign(text, { tabIndex: 0 }));
  };
  return el("div.grid.pairs.parting", side("The earlier prompt, where they part", old), side("This prompt, where they part", fresh));
}

function cacheMiss({ tokens, cause, message_index, reason }) {
  const parts = [`${tokens.toLocaleString()} tokens lost`, words(cause), message_index != null && `messages[${message_index}]`, reason];
  return el("p", el("strong", "Cache miss: "), el("span.warn", parts.filter(Boolean).join(" · ")));
}

export function detail(request) {
  const { tokens, asked_model, message } = request;
  const why = request.why.filter((sentence) => sentence !== message);
  const mended = repairs(request).join(", ");
  const summary = el(
    "div.card.stack",
    el("div.row", el("h2", `${title(request)} `, el("span.dim", `${request.path || request.route} · ${request.id}`)), request.fallback_cause && badge("fallback", "warn"), badge(request.outcome)),
    message && el("p.bad.cause", message),
    facts({
      ...(asked_model && asked_model !== request.model && { "Asked for": asked_model }),
      Finish: request.error ? words(request.error) : request.finish,
      Queued: duration(request.queue_seconds),
      "Load time": duration(request.load_seconds),
      "Prompt time": duration(request.prompt_seconds),
      "Reply time": duration(request.reply_seconds),
      "First token": duration(request.first_token_seconds),
      Speed: speed(request.tokens_per_second),
      Prompt: tokens?.prompt,
      Cached: tokens?.cached,
      Output: tokens?.output,
      ...(request.key && { Key: request.key }),
    }),
    request.cache_miss && cacheMiss(request.cache_miss),
    el("p", el("strong", "Repaired: "), mended ? el("span.warn", mended) : "nothing"),
    why.length > 0 && el("ul.why", ...why.map((sentence) => el("li", sentence))),
  );
  return [summary, request.parting && partingPanes(request.parting), panes(request)].filter(Boolean);
}

import { command, read } from "./api.js";
import { $, badge, draw, duration, el, facts, speed } from "./dom.js";

let shown = null;

const counted = (kinds) => Object.entries(kinds).map(([kind, count]) => kind.replaceAll("_", " ") + (count > 1 ? ` ×${count}` : ""));
const repairs = (request) => [...counted(request.repairs), ...counted(request.recoveries).map((kind) => `early end: ${kind}`)];

function indented(text) {
  try {
    return JSON.stringify(JSON.parse(text), null, 2);
  } catch {
    return text;
  }
}

function row(request, chosen) {
  const about = [new Date(request.time).toLocaleTimeString(), duration(request.seconds), repairs(request).length && "repaired"];
  const link = el(
    "a",
    el("div.row", el("strong", request.model || request.route), badge(String(request.status), request.outcome)),
    el("p.dim", about.filter(Boolean).join(" · ")),
  );
  return Object.assign(link, { id: `request-${request.id}`, href: `#inspector/${request.id}`, ariaCurrent: chosen ? "true" : null });
}

function pane(title, text) {
  return el("div.card", el("h2", title), text ? Object.assign(el("pre", text), { tabIndex: 0 }) : el("p.dim", "Nothing."));
}

function panes({ text, forwarded }) {
  if (!text) return el("p.note.dim", "No text is held for this request. With “Capture text” on, new requests keep theirs in memory.");
  return el(
    "div.grid.pairs",
    pane("What the client sent", indented(text.sent)),
    forwarded ? pane("What the worker was asked to render", indented(text.prompt)) : pane("The rendered prompt", text.prompt),
    pane(forwarded ? "What the model said, as the worker parsed it" : "What the model really said", text.said),
    pane("What the client got", text.delivered),
  );
}

function detail(request) {
  const { tokens } = request;
  const mended = repairs(request).join(", ");
  const summary = el(
    "div.card.stack",
    el("div.row", el("h2", `${request.model} `, el("span.dim", `${request.route} · ${request.id}`)), badge(request.outcome)),
    facts({
      Finish: request.error ?? request.finish,
      Queued: duration(request.queue_seconds),
      "First token": duration(request.first_token_seconds),
      Speed: speed(request.tokens_per_second),
      Prompt: tokens?.prompt,
      Cached: tokens?.cached,
      Output: tokens?.output,
      ...(request.key && { Key: request.key }),
    }),
    el("p", el("strong", "Repaired: "), mended ? el("span.warn", mended) : "nothing"),
  );
  return [summary, panes(request)];
}

$("capture").onchange = () => command("admin/capture", { capture: $("capture").checked });

export async function showInspector({ capture, requests }, wanted) {
  const id = wanted ?? requests[0]?.id;
  const known = requests.some((request) => request.id === id);
  const state = `${id} ${known} ${capture}`;
  $("capture").checked = capture;
  draw($("requests"), [requests[0]?.id, id], () => requests.map((request) => row(request, request.id === id)));
  if (state === shown) return;
  const missing = id ? "This request is not among the recent ones." : "Requests appear here as they finish.";
  $("detail").replaceChildren(...(known ? detail(await read(`admin/requests/${id}`)) : [el("p.note.dim", missing)]));
  shown = state;
}

import { command, read } from "./api.js";
import { $, badge, draw, duration, el, say } from "./dom.js";
import { detail, repairs, title } from "./request.js";

// The newest request when the view opened. It stays, so that new ones do not interrupt a reader.
let opened = null;
let shown = null;

export function leaveInspector() {
  opened = null;
}

function row(request, chosen) {
  const marks = [repairs(request).length && "repaired", request.cache_miss && "cache miss"];
  const about = [new Date(request.time).toLocaleTimeString(), duration(request.seconds), ...marks];
  const link = el(
    "a",
    el("div.row", el("strong", title(request)), badge(String(request.status), request.outcome)),
    el("p.dim", about.filter(Boolean).join(" · ")),
  );
  return Object.assign(link, { id: `request-${request.id}`, href: `#inspector/${request.id}`, ariaCurrent: chosen ? "true" : null });
}

function showRows(requests, id) {
  const list = $("requests");
  const top = list.scrollTop > 0 && [...list.children].find((link) => link.offsetTop >= list.scrollTop);
  const offset = top && top.offsetTop - list.scrollTop;
  draw(list, [requests[0]?.id, id], () => requests.map((request) => row(request, request.id === id)));
  // New rows must not push away those that a reader has scrolled to.
  if (top && !top.isConnected && $(top.id)) list.scrollTop = $(top.id).offsetTop - offset;
}

function progress({ phase, prompt_tokens, processed_tokens, output_tokens }) {
  if (phase === "prompt" && prompt_tokens) return `${processed_tokens} of ${prompt_tokens} tokens`;
  return phase === "reply" && output_tokens && `${output_tokens} tokens`;
}

function runningRow(request) {
  const { id } = request;
  const cancel = Object.assign(el("button", "Cancel"), { id: `cancel-${id}`, ariaLabel: `Cancel ${id}` });
  cancel.onclick = () => command("admin/cancel", { id });
  return el("div.row", el("div", el("strong", title(request)), Object.assign(el("p.dim"), { id: `progress-${id}` })), cancel);
}

function showRunning(running) {
  $("running-card").hidden = running.length === 0;
  // The figures change in place, because a button that is redrawn loses a click.
  draw($("running"), running.map((request) => [request.id, title(request)]), () => running.map(runningRow));
  for (const request of running) {
    const about = [request.phase, progress(request), duration(request.seconds), request.key];
    say($(`progress-${request.id}`), about.filter(Boolean).join(" · "));
  }
}

function whyMissing(id, running) {
  if (!id) return "Requests appear here as they finish.";
  return running.some((request) => request.id === id) ? "This request is still running." : "This request is not among the recent ones.";
}

$("capture").onchange = () => command("admin/capture", { capture: $("capture").checked });

export async function showInspector({ capture, requests, running = [] }, wanted) {
  opened = wanted ? null : (opened ?? requests[0]?.id);
  const id = wanted || opened;
  const state = `${id} ${capture}`;
  $("capture").checked = capture;
  showRunning(running);
  showRows(requests, id);
  if (state === shown) return;
  const known = requests.some((request) => request.id === id);
  $("detail").replaceChildren(...(known ? detail(await read(`admin/requests/${id}`)) : [el("p.note.dim", whyMissing(id, running))]));
  shown = known ? state : null;
}

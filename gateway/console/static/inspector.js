import { command, read } from "./api.js";
import { $, badge, draw, duration, el, say } from "./dom.js";
import { progress } from "./progress.js";
import { detail, repairs, title } from "./request.js";

// The newest request when the view opened. It stays, so that new ones do not interrupt a reader.
let opened = null;
// The gateway logs each request that it refuses, so an unknown id is asked for only once.
let unknown = null;

export function leaveInspector() {
  opened = null;
}

function when(time) {
  const date = new Date(time);
  return date.toDateString() === new Date().toDateString() ? date.toLocaleTimeString() : date.toLocaleString();
}

function row(request, chosen) {
  const marks = [request.fallback_cause && `fallback for ${request.asked_model}`, repairs(request).length && "repaired", request.cache_miss && "cache miss"];
  const about = [when(request.time), duration(request.seconds), ...marks];
  const link = el(
    "a",
    el("div.row", el("strong", title(request)), badge(String(request.status || request.outcome), request.outcome)),
    el("p.dim", about.filter(Boolean).join(" · ")),
  );
  return Object.assign(link, { id: `request-${request.id}`, href: `#inspector/${request.id}`, ariaCurrent: chosen ? "true" : null });
}

function showRows(requests, id) {
  const list = $("requests");
  const top = list.scrollTop > 0 && [...list.children].find((link) => link.offsetTop >= list.scrollTop);
  const offset = top && top.offsetTop - list.scrollTop;
  draw(list, [requests.map((request) => request.id), id, new Date().toDateString()], () => requests.map((request) => row(request, request.id === id)));
  // New rows must not push away those that a reader has scrolled to.
  if (top && !top.isConnected && $(top.id)) list.scrollTop = $(top.id).offsetTop - offset;
}

function runningRow(request) {
  const { id } = request;
  const cancel = Object.assign(el("button", "Cancel"), { id: `cancel-${id}`, ariaLabel: `Cancel ${id}` });
  cancel.onclick = () => command("admin/cancel", { id });
  const about = Object.assign(el("p.dim"), { id: `progress-${id}` });
  const bar = Object.assign(el("progress"), { id: `bar-${id}`, ariaLabel: "Prompt" });
  return el("div.row", el("div", el("strong", title(request)), about, bar), cancel);
}

function showRunning(running) {
  $("running-card").hidden = running.length === 0;
  // The figures change in place, because a button that is redrawn loses a click.
  draw($("running"), running.map((request) => [request.id, title(request)]), () => running.map(runningRow));
  for (const request of running) {
    const { text, fraction } = progress(request);
    const about = [text, duration(request.seconds), request.key];
    Object.assign($(`bar-${request.id}`), { hidden: fraction == null, value: fraction ?? 0 });
    say($(`progress-${request.id}`), about.filter(Boolean).join(" · "));
  }
}

// The request's record, or else why there is none. It is read at each poll, because the gateway
// may restart or forget its text at any time.
async function lookUp(id, requests, running) {
  const isIn = (list) => list.some((request) => request.id === id);
  if (!id) return { note: "Requests appear here as they finish." };
  if (isIn(running)) return { note: "This request is still running." };
  try {
    if (isIn(requests) || id !== unknown) return { request: await read(`admin/requests/${encodeURIComponent(id)}`) };
  } catch (error) {
    if (error.status !== 404) throw error;
    unknown = id;
  }
  return { note: "The gateway has no record of this request." };
}

$("capture").onchange = () => command("admin/capture", { capture: $("capture").checked });

export async function showInspector({ capture, requests, running, history_error }, wanted) {
  opened = wanted ? null : (opened ?? requests[0]?.id);
  const id = wanted || opened;
  $("capture").checked = capture;
  say($("history-problem"), history_error ?? "");
  showRunning(running);
  showRows(requests, id);
  const { request, note } = await lookUp(id, requests, running);
  draw($("detail"), request ?? note, () => (request ? detail(request) : [el("p.note.dim", note)]));
}

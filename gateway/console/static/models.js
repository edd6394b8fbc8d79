import { command, read } from "./api.js";
import { $, badge, draw, el, facts, following, say } from "./dom.js";

let logged = null;

const size = (bytes) => (bytes < 2 ** 30 ? `${Math.round(bytes / 2 ** 20)} MiB` : `${(bytes / 2 ** 30).toFixed(1)} GiB`);

function button(text, model, id, onclick) {
  return Object.assign(el("button", text), { id: `${id}-${model}`, ariaLabel: `${text} ${model}`, onclick });
}

function seatFacts(seat, several) {
  const memory = Object.values(seat.memory_bytes).reduce((sum, bytes) => sum + bytes, 0);
  return facts({
    ...(several && { Replica: `${seat.replica}, ${seat.state}` }),
    Device: seat.devices.join(", ") || seat.backend,
    Memory: memory ? size(memory) : null,
    "Busy slots": seat.state === "loaded" ? `${seat.busy} of ${seat.slots}` : null,
    Queued: seat.queued,
    Loads: seat.loads,
    Restarts: seat.restarts,
  });
}

function card(model, seats) {
  const { id, status } = model;
  const running = ["loaded", "loading"].includes(status.value);
  const about = [model.dialect, model.context_length && `${model.context_length.toLocaleString()} tokens`, ...(model.aliases ?? [])];
  const toggle = () => command(running ? "models/unload" : "models/load", { model: id });
  const actions = el(
    "div.actions",
    status.value !== "disabled" && button(running ? "Unload" : "Load", id, "toggle", toggle),
    button("Log", id, "tail", () => openLog(id)),
  );
  return el(
    "article.card.stack",
    el("div", el("div.row", el("h2", id), badge(status.value)), el("p.dim", about.filter(Boolean).join(" · "))),
    status.error && el("p.bad", status.error),
    ...seats.map((seat) => seatFacts(seat, seats.length > 1)),
    seats.length > 0 && actions,
  );
}

async function openLog(model) {
  logged = model;
  await showLog();
  $("log-lines").focus();
}

async function showLog() {
  const model = logged;
  const lines = await read(`admin/logs?model=${encodeURIComponent(model)}`).then(
    ({ replicas }) => replicas.flatMap((replica) => replica.lines),
    (error) => [error.message],
  );
  if (model !== logged) return;
  $("log").hidden = false;
  say($("log-title"), `Log of ${model}`);
  following($("log-lines"), () => say($("log-lines"), lines.join("\n") || "The worker has written nothing."));
}

$("log-close").onclick = () => {
  $(`tail-${logged}`)?.focus();
  logged = null;
  $("log").hidden = true;
};

export async function showModels(models, admin) {
  const { workers = [], problems = [], reload_error } = admin ? await read("admin/workers") : {};
  say($("problems"), [reload_error, ...problems].filter(Boolean).join("\n"));
  const seats = (model) => workers.filter((seat) => seat.models.includes(model.id));
  draw($("cards"), [models, workers], () => models.map((model) => card(model, seats(model))));
  if (logged) await showLog();
}

import { command, read } from "./api.js";
import { $, badge, draw, el, facts, say } from "./dom.js";
import { Follower } from "./follow.js";

const logFollower = new Follower($("log-lines"));
let logged = null;

const size = (bytes) => (bytes < 2 ** 30 ? `${Math.round(bytes / 2 ** 20)} MiB` : `${(bytes / 2 ** 30).toFixed(1)} GiB`);

function button(text, model, id, onclick) {
  return Object.assign(el("button", text), { id: `${id}-${model}`, ariaLabel: `${text} ${model}`, onclick });
}

function replicaFacts(replica, several) {
  const memory = Object.values(replica.memory_bytes).reduce((sum, bytes) => sum + bytes, 0);
  return facts({
    ...(several && { Replica: `${replica.replica}, ${replica.state}` }),
    Device: replica.devices.join(", ") || replica.backend,
    ...(replica.layers && replica.devices.length && { "GPU layers": `${replica.gpu_layers} of ${replica.layers}` }),
    Memory: memory ? size(memory) : null,
    "Busy slots": replica.state === "loaded" ? `${replica.busy} of ${replica.slots}` : null,
    Queued: replica.queued,
    Loads: replica.loads,
    Restarts: replica.restarts,
  });
}

function whyLeaving(replicas) {
  const busy = replicas.some((replica) => replica.busy > 0 || replica.queued > 0);
  return busy ? "It unloads once the requests that it already has are answered." : "Its worker is being stopped.";
}

function card(model, replicas, sharing) {
  const { id, status } = model;
  const stopping = status.value === "unloaded" && replicas.some((replica) => replica.state === "unloading");
  const leaving = stopping || replicas.some((replica) => replica.leaving);
  const running = ["loaded", "loading"].includes(status.value);
  const state = status.failed && status.value === "unloaded" ? "failed" : status.value;
  const about = [model.dialect, model.context_length && `${model.context_length.toLocaleString()} tokens`, ...(model.aliases ?? [])];
  const toggle = () => command(running ? "models/unload" : "models/load", { model: id });
  const control = leaving
    ? Object.assign(button("Unloading…", id, "toggle", null), { ariaDisabled: true })
    : button(running ? "Unload" : "Load", id, "toggle", toggle);
  const actions = el("div.actions", status.value !== "disabled" && control, button("Log", id, "tail", () => openLog(id)));
  return el(
    "article.card.stack",
    el("div", el("div.row", el("h2", id), badge(leaving ? "unloading" : state)), el("p.dim", about.filter(Boolean).join(" · "))),
    sharing.length > 0 && el("p.dim", `Shares its worker with ${sharing.join(", ")}. They load and unload together.`),
    leaving && el("p.warn", whyLeaving(replicas)),
    status.error && el("p.bad.cause", status.error),
    ...replicas.map((replica) => replica.placement_warning && el("p.warn", replica.placement_warning)),
    ...replicas.map((replica) => replicaFacts(replica, replicas.length > 1)),
    replicas.length > 0 && actions,
  );
}

function jobCard(job) {
  const bar = Object.assign(el("progress"), { ariaLabel: job.what }, job.total_bytes && { max: job.total_bytes, value: job.done_bytes });
  const amount = job.total_bytes ? `, ${size(job.done_bytes)} of ${size(job.total_bytes)}` : "";
  const cancel = button("Cancel", job.id, "cancel", () => command("admin/cancel", { id: job.id }));
  return el("article.card.row", el("p", `${job.what}: ${job.step || "starting"}${amount}`), bar, cancel);
}

async function openLog(model) {
  logged = model;
  await showLog();
  logFollower.toEnd();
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
  logFollower.after(() => say($("log-lines"), lines.join("\n") || "The worker has written nothing."));
}

$("log-close").onclick = () => {
  $(`tail-${logged}`)?.focus();
  logged = null;
  $("log").hidden = true;
};

export async function showModels(models, { workers = [], jobs = [] }, admin) {
  const replicas = (model) => workers.filter((replica) => replica.models.includes(model.id));
  const enabled = models.filter((model) => model.status.value !== "disabled");
  const sharing = (model) => enabled.filter((other) => other !== model && other.worker === model.worker).map((other) => other.id);
  draw($("jobs"), jobs, () => jobs.map(jobCard));
  draw($("cards"), [models, workers], () => models.map((model) => card(model, replicas(model), enabled.includes(model) ? sharing(model) : [])));
  if (logged && admin) await showLog();
}

import { read } from "./api.js";
import { showCharts } from "./charts.js";
import { $, say } from "./dom.js";
import { showInspector } from "./inspector.js";
import { showModels } from "./models.js";
import { offerModels } from "./playground.js";

const VIEWS = ["models", "playground", "inspector"];
const POLL_MS = 1500;
let admin;
let latest = Promise.resolve();

function place() {
  const [view, id] = location.hash.slice(1).split("/");
  return { view: VIEWS.includes(view) ? view : VIEWS[0], id };
}

async function update() {
  const { view, id } = place();
  admin ??= (await read("console/caller")).admin;
  document.body.classList.toggle("limited", !admin);
  $("limited").hidden = admin;
  if (view === "inspector" && admin) return showInspector(await read("admin/requests"), id);
  const models = (await read("v1/models?all=true")).data;
  if (view === "playground") offerModels(models);
  if (view !== "models") return;
  await showModels(models, admin);
  if (admin) showCharts((await read("admin/requests")).requests);
}

function showLink(up) {
  say($("link"), up ? "live" : "not connected");
  $("link").className = up ? "badge ok" : "badge bad";
}

// One at a time, so that a slow answer cannot overwrite a newer one.
function refresh() {
  latest = latest.then(update).then(() => showLink(true), () => showLink(false));
  return latest;
}

function navigate() {
  const { view } = place();
  for (const name of VIEWS) $(`view-${name}`).hidden = name !== view;
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash === `#${view}` ? "page" : null;
  refresh();
}

async function poll() {
  if (!document.hidden) await refresh();
  setTimeout(poll, POLL_MS);
}

addEventListener("hashchange", navigate);
addEventListener("refresh", refresh);
navigate();
setTimeout(poll, POLL_MS);

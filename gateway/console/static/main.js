import { dropStaleAlert, KeyRefused, read, showAlert, Unreachable, useKey } from "./api.js";
import { showCharts } from "./charts.js";
import { $, say } from "./dom.js";
import { leaveInspector, showInspector } from "./inspector.js";
import { showModels } from "./models.js";
import { offerModels } from "./playground.js";
import { showProblems } from "./problems.js";
import { askForKey, closeSignIn, isSigningIn, noteCaller } from "./signin.js";

const VIEWS = ["models", "playground", "inspector"];
const POLL_MS = 1500;
const PATIENCE_MS = 3000;
let latest = Promise.resolve();

// The gateway's banner links here with its admin token, which must not stay in the address bar.
function takeToken() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (!token) return;
  useKey(token);
  history.replaceState(null, "", `#${VIEWS[0]}`);
  closeSignIn();
}

function place() {
  const [view, id] = location.hash.slice(1).split("/");
  return { view: VIEWS.includes(view) ? view : VIEWS[0], id };
}

async function update() {
  const { view, id } = place();
  // Asked each time, because a key's rights can change while the page is open.
  const caller = await read("console/caller");
  if (noteCaller(caller)) return;
  const { admin } = caller;
  document.body.classList.toggle("limited", !admin);
  $("limited").hidden = admin;
  const models = (await read("v1/models?all=true")).data;
  const pool = admin ? await read("admin/workers") : {};
  showProblems(pool, models);
  if (view === "inspector" && admin) await showInspector(await read("admin/requests"), id);
  if (view === "playground") offerModels(models);
  if (view !== "models") return;
  await showModels(models, pool, admin);
  if (admin) showCharts((await read("admin/requests")).requests);
}

function showLink(text, kind) {
  say($("link"), text);
  $("link").className = `badge ${kind}`;
}

async function check() {
  if (isSigningIn()) return;
  const overdue = setTimeout(showLink, PATIENCE_MS, "not responding", "bad");
  try {
    await update();
    dropStaleAlert();
    showLink("live", "ok");
  } catch (error) {
    if (error instanceof KeyRefused) {
      showLink("needs a key", "warn");
      askForKey();
    } else showLink(error instanceof Unreachable ? "not connected" : error.message, "bad");
  } finally {
    clearTimeout(overdue);
  }
}

// One at a time, so that a slow answer cannot overwrite a newer one.
const refresh = () => (latest = latest.then(check));

function navigate() {
  takeToken();
  const { view } = place();
  document.body.dataset.view = view;
  for (const name of VIEWS) $(`view-${name}`).hidden = name !== view;
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash === `#${view}` ? "page" : null;
  if (view !== "inspector") leaveInspector();
  showAlert(null);
  refresh();
}

async function poll() {
  if (!document.hidden) await refresh();
  setTimeout(poll, POLL_MS);
}

// Send becomes Stop and Load becomes Unload, so a double click would undo itself.
function ignoreSecondClick(event) {
  if (event.detail < 2 || !event.target.closest("button")) return;
  event.preventDefault();
  event.stopPropagation();
}

addEventListener("click", ignoreSecondClick, { capture: true });
addEventListener("hashchange", navigate);
addEventListener("refresh", refresh);
addEventListener("signin", refresh);
navigate();
setTimeout(poll, POLL_MS);

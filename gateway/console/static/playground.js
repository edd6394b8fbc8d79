import { call, chunks, KeyRefused, read, showAlert } from "./api.js";
import { $, draw, el } from "./dom.js";
import { Follower } from "./follow.js";
import { inspectLink, Reply } from "./reply.js";
import { keep, recall } from "./session.js";

const FIELDS = ["thinking", "system", "tools", "message"];
const CITY = { type: "object", properties: { city: { type: "string" } }, required: ["city"] };
const EXAMPLE_TOOLS = [{ type: "function", function: { name: "get_weather", description: "Get the weather in a city.", parameters: CITY } }];

// A chat is restored only if the page knows whose it is.
const saved = (recall("owner") !== null && recall("chat")) || { turns: [], fields: {} };
const follower = new Follower($("thread"));
// The thread shows exactly these, and the model gets exactly their messages.
let turns = [];
let running = null;
let notice = null;

const chosenModel = () => $("model").value || saved.model;

// A disabled model can be chosen too: its fallback answers, or the error says what is wrong.
export function offerModels(models) {
  const usable = models.filter((model) => model.status.value !== "disabled");
  const chosen = models.find((model) => model.id === chosenModel()) ?? usable.find((model) => model.status.value === "loaded") ?? usable[0];
  const label = (model) => (usable.includes(model) ? model.id : `${model.id} (disabled)`);
  draw($("model"), models.map(label), () => models.map((model) => new Option(label(model), model.id, false, model === chosen)));
}

function save() {
  const fields = Object.fromEntries(FIELDS.map((id) => [id, $(id).value]));
  const chat = { turns: turns.map((turn) => turn.saved), fields, model: chosenModel() };
  if (!keep("chat", chat)) showAlert(new Error("The browser has no room to keep this chat, so a reload will lose it."));
}

function showControls() {
  for (const turn of turns) turn.calls?.lock(Boolean(running) || turn !== turns.at(-1));
  $("send").textContent = running ? "Stop" : "Send";
  $("thread").ariaBusy = Boolean(running);
}

function requestBody() {
  const [thinking, system, tools] = ["thinking", "system", "tools"].map((id) => $(id).value.trim());
  const history = turns.flatMap((turn) => turn.messages);
  const messages = system ? [{ role: "system", content: system }, ...history] : history;
  const body = { model: chosenModel(), messages, stream: true, return_progress: true, stream_options: { include_usage: true } };
  if (thinking === "on" || thinking === "off") body.enable_thinking = thinking === "on";
  else if (thinking) body.reasoning_effort = thinking;
  try {
    if (tools) body.tools = JSON.parse(tools);
  } catch (error) {
    throw new Error(`The tools are not JSON: ${error.message}`);
  }
  return body;
}

const question = (message) => ({ messages: [message], saved: { message }, node: el("div.message.user", message.content) });

function add(turn) {
  turns.push(turn);
  $("thread").append(turn.node);
}

// An unanswered message leaves the thread and goes back to the box. Results stay in their fields.
function takeBack({ asked, failure, id }) {
  const isQuestion = !turns.at(-1).calls;
  if (isQuestion) {
    const { messages, node } = turns.pop();
    node.remove();
    $("message").value = [messages[0].content, $("message").value].filter(Boolean).join("\n");
  }
  const advice = isQuestion ? "Your message is back in the box." : "You can send the results again.";
  notice = el("p.note.about", el("span.bad", failure), el("span.dim", `No reply from ${asked || "any model"}. ${advice}`), inspectLink(id));
  $("thread").append(notice);
  follower.toEnd();
}

function endReply(failure) {
  const { reply, stop } = running;
  running = null;
  stop.abort();
  if (!reply.about.finish) reply.about.failure = failure;
  follower.after(() => {
    reply.end();
    if (reply.isEmpty) {
      reply.node.remove();
      takeBack(reply.about);
    } else turns.push(reply);
    showControls();
  });
  save();
}

async function explainFallback(reply) {
  const { asked } = reply.about;
  const { data = [] } = await read("v1/models?all=true").catch(() => ({}));
  const { value, error } = data.find((model) => model.id === asked)?.status ?? {};
  const what = value === "disabled" ? "is disabled" : "could not answer";
  // After its first line, an error quotes the worker's log, which the model's card shows.
  reply.explainFallback(error ? `${asked} ${what}: ${error.split("\n")[0]}` : `${asked} ${what}.`);
}

async function answer() {
  const reply = new Reply({ about: { asked: chosenModel() } }, follower);
  const stop = new AbortController();
  let failure = "The reply broke off.";
  running = { reply, stop };
  notice?.remove();
  $("thread").append(reply.node);
  showControls();
  follower.toEnd();
  try {
    const response = await call("v1/chat/completions", { body: requestBody(), signal: stop.signal });
    reply.about.id = response.headers.get("x-request-id");
    for await (const chunk of chunks(response)) {
      if (stop.signal.aborted) break;
      if (chunk.error) throw new Error(chunk.error.message);
      if (chunk.prompt_progress) {
        reply.showProgress(chunk.prompt_progress);
        continue;
      }
      const isFirst = !reply.hasBegun;
      reply.add(chunk);
      if (isFirst && reply.isFallback) explainFallback(reply);
    }
  } catch (error) {
    reply.about.id ??= error.id;
    failure = error instanceof KeyRefused ? "The gateway refused the key." : error.message;
  }
  if (!stop.signal.aborted) endReply(failure);
}

function stopReply() {
  if (running) endReply("Stopped.");
}

function clear() {
  stopReply();
  turns = [];
  $("thread").replaceChildren();
  save();
}

// The only forms in the thread are those of the calls.
$("thread").onsubmit = (event) => {
  event.preventDefault();
  if (!running) answer();
};

$("composer").onsubmit = (event) => {
  event.preventDefault();
  if (running) return stopReply();
  const content = $("message").value;
  if (!content.trim()) return;
  turns.at(-1)?.calls?.skipUnanswered();
  add(question({ role: "user", content }));
  $("message").value = "";
  answer();
};

$("chat").onkeydown = (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing || !event.target.matches("textarea:read-write")) return;
  event.preventDefault();
  if (!running) event.target.form.requestSubmit();
};

$("clear").onclick = clear;
$("tools").placeholder = JSON.stringify(EXAMPLE_TOOLS);
$("tools-example").onclick = () => ($("tools").value = JSON.stringify(EXAMPLE_TOOLS, null, 2));

addEventListener("signout", () => {
  clear();
  for (const id of FIELDS) $(id).value = "";
});
// A reload breaks the connection before the page is hidden, or after. Either way the reply is kept.
addEventListener("pagehide", () => {
  stopReply();
  save();
});

for (const id of FIELDS) $(id).value = saved.fields[id] ?? "";
for (const turn of saved.turns) {
  const restored = turn.about ? new Reply(turn, follower) : question(turn.message);
  restored.end?.(turn.results);
  add(restored);
}
showControls();

import { call, chunks, KeyRefused, showAlert } from "./api.js";
import { $, draw, el, following } from "./dom.js";
import { inspectLink, Reply } from "./reply.js";
import { keep, recall } from "./session.js";

const FIELDS = ["thinking", "system", "tools", "message"];
const CITY = { type: "object", properties: { city: { type: "string" } }, required: ["city"] };
const EXAMPLE_TOOLS = [{ type: "function", function: { name: "get_weather", description: "Get the weather in a city.", parameters: CITY } }];

const saved = recall("chat") ?? { turns: [], fields: {} };
// The thread shows exactly these, and the model gets exactly their messages.
let turns = [];
let running = null;
let notice = null;

const chosenModel = () => $("model").value || saved.model;

export function offerModels(models) {
  const usable = models.filter((model) => model.status.value !== "disabled");
  const chosen = usable.find((model) => model.id === chosenModel()) ?? usable.find((model) => model.status.value === "loaded");
  const option = (model) => {
    const disabled = !usable.includes(model);
    return Object.assign(new Option(disabled ? `${model.id} (disabled)` : model.id, model.id, false, model === chosen), { disabled });
  };
  draw($("model"), models.map((model) => [model.id, usable.includes(model)]), () => models.map(option));
}

function save() {
  const fields = Object.fromEntries(FIELDS.map((id) => [id, $(id).value]));
  const chat = { turns: turns.map(({ message, about }) => ({ message, about })), fields, model: chosenModel() };
  if (!keep("chat", chat)) showAlert(new Error("The browser has no room to keep this chat, so a reload will lose it."));
}

// The first call of the last reply that has no result yet. The next message is that result.
function openCall() {
  const last = turns.findLastIndex(({ message }) => message.role === "assistant");
  return turns[last]?.message.tool_calls?.[turns.length - last - 1];
}

function showComposer() {
  const waiting = !running && openCall();
  $("message").placeholder = waiting ? `Result of ${waiting.function.name}` : "Write a message. Enter sends it.";
  $("send").textContent = running ? "Stop" : "Send";
  $("thread").ariaBusy = Boolean(running);
}

function requestBody() {
  const [thinking, system, tools] = ["thinking", "system", "tools"].map((id) => $(id).value.trim());
  const history = turns.map((turn) => turn.message);
  const messages = system ? [{ role: "system", content: system }, ...history] : history;
  const body = { model: chosenModel(), messages, stream: true, stream_options: { include_usage: true } };
  if (thinking === "on" || thinking === "off") body.enable_thinking = thinking === "on";
  else if (thinking) body.reasoning_effort = thinking;
  try {
    if (tools) body.tools = JSON.parse(tools);
  } catch (error) {
    throw new Error(`The tools are not JSON: ${error.message}`);
  }
  return body;
}

const written = (message) => ({ message, node: el(`div.message.${message.role}`, message.content) });

function add(turn) {
  turns.push(turn);
  $("thread").append(turn.node);
  $("thread").scrollTop = $("thread").scrollHeight;
}

// An unanswered message leaves the thread and goes back to the box, to be sent again.
function takeBack({ failure, id }) {
  const { message, node } = turns.pop();
  node.remove();
  $("message").value = [message.content, $("message").value].filter(Boolean).join("\n");
  notice = el("p.note.about", el("span.bad", failure), el("span.dim", "Your message is back in the box."), inspectLink(id));
  $("thread").append(notice);
}

function endReply(failure) {
  const { reply, stop } = running;
  running = null;
  stop.abort();
  if (!reply.about.finish) reply.about.failure = failure;
  following($("thread"), () => {
    reply.end();
    if (!reply.isEmpty) return turns.push(reply);
    reply.node.remove();
    takeBack(reply.about);
  });
  showComposer();
  save();
}

async function answer() {
  const reply = new Reply({ about: { asked: chosenModel() } });
  const stop = new AbortController();
  let failure = "The reply broke off.";
  running = { reply, stop };
  following($("thread"), () => $("thread").append(reply.node));
  showComposer();
  try {
    const response = await call("v1/chat/completions", { body: requestBody(), signal: stop.signal });
    reply.about.id = response.headers.get("x-request-id");
    for await (const chunk of chunks(response)) {
      if (stop.signal.aborted) break;
      if (chunk.error) throw new Error(chunk.error.message);
      reply.add(chunk);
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
  showComposer();
  save();
}

$("composer").onsubmit = (event) => {
  event.preventDefault();
  if (running) return stopReply();
  const content = $("message").value;
  if (!content.trim()) return;
  const waiting = openCall();
  notice?.remove();
  add(written(waiting ? { role: "tool", tool_call_id: waiting.id, content } : { role: "user", content }));
  $("message").value = "";
  if (openCall()) showComposer();
  else answer();
};

$("message").onkeydown = (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  if (!running) $("composer").requestSubmit();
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
  const restored = turn.about ? new Reply(turn) : written(turn.message);
  restored.end?.();
  add(restored);
}
// The thread has no height until its view is shown.
requestAnimationFrame(() => ($("thread").scrollTop = $("thread").scrollHeight));
showComposer();

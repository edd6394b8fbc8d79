import { call, chunks } from "./api.js";
import { $, draw, el, following, speed } from "./dom.js";

let history = [];
let running = null;

export function offerModels(models) {
  const chosen = $("model").value || models.find((model) => model.status.value === "loaded")?.id;
  const names = models.map((model) => model.id);
  draw($("model"), names, () => names.map((name) => new Option(name, name, false, name === chosen)));
}

// The first call of the last reply that has no result yet. The next message is that result.
function openCall() {
  const last = history.findLastIndex((message) => message.role === "assistant");
  return history[last]?.tool_calls?.[history.length - last - 1];
}

function showComposer() {
  const waiting = openCall();
  $("message").placeholder = waiting ? `Result of ${waiting.function.name}` : "Write a message. Enter sends it.";
  $("send").textContent = running ? "Stop" : "Send";
}

function requestBody() {
  const [thinking, system, tools] = ["thinking", "system", "tools"].map((id) => $(id).value.trim());
  const messages = system ? [{ role: "system", content: system }, ...history] : history;
  const body = { model: $("model").value, messages, stream: true, stream_options: { include_usage: true } };
  if (thinking === "on" || thinking === "off") body.enable_thinking = thinking === "on";
  else if (thinking) body.reasoning_effort = thinking;
  try {
    if (tools) body.tools = JSON.parse(tools);
  } catch (error) {
    throw new Error(`The tools are not JSON: ${error.message}`);
  }
  return body;
}

class Reply {
  thought = el("p");
  details = Object.assign(el("details", el("summary", "Reasoning"), this.thought), { open: true, hidden: true });
  answer = el("p.answer");
  footer = el("p.dim", "Waiting for the model…");
  node = el("div.message", this.details, this.answer, this.footer);
  calls = [];

  add({ reasoning_content, content, tool_calls }) {
    this.footer.textContent = "Writing…";
    if (reasoning_content) {
      this.details.hidden = false;
      this.thought.append(reasoning_content);
    }
    if (content) this.answer.append(content);
    for (const { index, id, function: piece } of tool_calls ?? []) {
      const made = (this.calls[index] ??= { id, name: piece.name, arguments: "", node: el("pre", `${piece.name} `) });
      made.arguments += piece.arguments ?? "";
      made.node.append(piece.arguments ?? "");
      if (!made.node.isConnected) this.footer.before(made.node);
    }
  }

  message(withCalls) {
    const calls = this.calls.map(({ id, name, arguments: text }) => ({ id, type: "function", function: { name, arguments: text } }));
    const said = { role: "assistant", content: this.answer.textContent, reasoning_content: this.thought.textContent };
    return withCalls ? { ...said, tool_calls: calls } : said;
  }
}

async function answer() {
  const reply = new Reply();
  const conversation = history;
  let id, finish, usage, timings, failure;
  $("thread").append(reply.node);
  $("thread").scrollTop = $("thread").scrollHeight;
  $("thread").ariaBusy = true;
  running = new AbortController();
  showComposer();
  try {
    const response = await call("v1/chat/completions", requestBody(), running.signal);
    id = response.headers.get("x-request-id");
    for await (const chunk of chunks(response)) {
      if (chunk.error) throw new Error(chunk.error.message);
      const [choice] = chunk.choices;
      if (choice?.delta) following($("thread"), () => reply.add(choice.delta));
      finish ??= choice?.finish_reason;
      usage = chunk.usage ?? usage;
      timings = chunk.timings ?? timings;
    }
  } catch (error) {
    failure = el("span.bad", running.signal.aborted ? "Stopped." : error.message);
  }
  if (finish || reply.answer.textContent) conversation.push(reply.message(finish === "tool_calls"));
  else if (conversation === history) {
    // An unanswered message goes back to the box, to be sent again.
    const { content } = history.pop();
    $("message").value ||= content;
  }
  const figures = [finish, usage && `${usage.completion_tokens} tokens`, timings && speed(timings.predicted_per_second)];
  reply.footer.replaceChildren(failure ?? figures.filter(Boolean).join(" · "), "  ");
  if (id) reply.footer.append(Object.assign(el("a.admin", "Inspect"), { href: `#inspector/${id}` }));
  $("thread").ariaBusy = false;
  running = null;
}

$("composer").onsubmit = async (event) => {
  event.preventDefault();
  if (running) return running.abort();
  const content = $("message").value;
  if (!content.trim()) return;
  const waiting = openCall();
  history.push(waiting ? { role: "tool", tool_call_id: waiting.id, content } : { role: "user", content });
  $("thread").append(el(`div.message.${history.at(-1).role}`, content));
  $("message").value = "";
  if (!openCall()) await answer();
  showComposer();
};

$("message").onkeydown = (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  if (!running) $("composer").requestSubmit();
};

$("clear").onclick = () => {
  running?.abort();
  history = [];
  $("thread").replaceChildren();
  showComposer();
};

showComposer();

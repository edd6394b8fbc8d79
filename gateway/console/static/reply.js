import { Answer } from "./answer.js";
import { Calls, callText } from "./calls.js";
import { copy, el, say, speed } from "./dom.js";
import { progress } from "./progress.js";

// A long text is slow to lay out. Resting after a slow draw keeps the page free for Stop.
const REST_PER_DRAW = 10;

export const inspectLink = (id) => id && Object.assign(el("a.admin", "Inspect"), { href: `#inspector/${id}` });

// One answer of the model: `message` is what it wrote, and `about` is shown under it.
export class Reply {
  #thought = el("p");
  #details = Object.assign(el("details", el("summary", "Reasoning"), this.#thought), { open: true, hidden: true });
  #answer = new Answer();
  #status = el("span.status", "Waiting for the model…");
  #bar = Object.assign(el("progress"), { ariaLabel: "Prompt", hidden: true });
  #copy = Object.assign(el("button", "Copy"), { hidden: true });
  #raw = Object.assign(el("button", "Raw"), { ariaPressed: false, hidden: true });
  #footer = el("p.dim.about", this.#status, this.#bar, this.#copy, this.#raw);
  #fallback = Object.assign(el("p.warn.fallback"), { hidden: true });
  #follower;
  #frame = null;
  #restUntil = 0;
  calls = new Calls();
  node = el("div.message", this.#details, this.#answer.node, this.calls.node, this.#footer, this.#fallback);

  constructor({ message = { role: "assistant", content: "" }, about }, follower) {
    this.message = message;
    this.about = about;
    this.#follower = follower;
    this.#copy.onclick = async () => say(this.#copy, (await copy(this.#text())) ? "Copied" : "The browser refused to copy");
    this.#copy.onblur = () => say(this.#copy, "Copy");
    this.#raw.onclick = () => (this.#raw.ariaPressed = this.node.classList.toggle("raw"));
  }

  get isEmpty() {
    return !this.about.finish && !this.#text();
  }

  get hasBegun() {
    return Boolean(this.about.model);
  }

  get isFallback() {
    return this.hasBegun && this.about.model !== this.about.asked;
  }

  // What the model gets back. A call that was cut off cannot be answered, so it is left out.
  get messages() {
    const { tool_calls, ...withoutCalls } = this.message;
    return this.about.finish === "tool_calls" ? [this.message, ...this.calls.messages] : [withoutCalls];
  }

  get saved() {
    return { message: this.message, about: this.about, results: this.calls.results };
  }

  #text() {
    const { content, reasoning_content = "", tool_calls = [] } = this.message;
    return [content, ...tool_calls.map(callText)].filter(Boolean).join("\n") || reasoning_content;
  }

  showProgress({ total, processed, seconds_left }) {
    const { text, fraction } = progress({ phase: "prompt", prompt_tokens: total, processed_tokens: processed, seconds_left });
    this.#follower.after(() => {
      say(this.#status, text);
      Object.assign(this.#bar, { hidden: false, value: fraction });
    });
  }

  explainFallback(cause) {
    this.about.cause = cause;
    this.#follower.after(() => say(this.#fallback, cause));
  }

  add({ model, choices, usage, timings }) {
    const { message, about } = this;
    const { delta = {}, finish_reason } = choices?.[0] ?? {};
    const thought = delta.reasoning_content ?? delta.reasoning;
    if (thought) message.reasoning_content = (message.reasoning_content ?? "") + thought;
    message.content += delta.content ?? "";
    for (const { index, id, function: piece } of delta.tool_calls ?? []) {
      message.tool_calls ??= [];
      message.tool_calls[index] ??= { id, type: "function", function: { name: piece.name, arguments: "" } };
      message.tool_calls[index].function.arguments += piece.arguments ?? "";
    }
    about.model ??= model;
    about.finish ??= finish_reason;
    about.tokens ??= usage?.completion_tokens;
    about.speed ??= timings?.predicted_per_second;
    this.#frame ??= requestAnimationFrame(() => this.#onFrame());
  }

  #onFrame() {
    const began = performance.now();
    this.#frame = began < this.#restUntil ? requestAnimationFrame(() => this.#onFrame()) : null;
    if (this.#frame) return;
    this.#follower.after(() => this.#draw(["writing…"]));
    this.#restUntil = performance.now() + (performance.now() - began) * REST_PER_DRAW;
  }

  #draw(figures) {
    const { content, reasoning_content = "", tool_calls = [] } = this.message;
    const { asked, model, cause = "" } = this.about;
    this.#details.hidden = !reasoning_content;
    say(this.#thought, reasoning_content);
    this.#answer.show(content);
    this.calls.show(tool_calls);
    const author = this.isFallback ? `${model}, in place of ${asked}` : asked;
    say(this.#status, [author, ...figures].filter(Boolean).join(" · "));
    say(this.#fallback, cause);
    this.#bar.hidden = true;
    this.#copy.hidden = this.#raw.hidden = false;
  }

  end(savedResults) {
    const { finish, tokens, speed: rate, failure, id } = this.about;
    const { tool_calls } = this.message;
    cancelAnimationFrame(this.#frame);
    this.#draw([finish, tokens && `${tokens} tokens`, rate && speed(rate)]);
    if (tool_calls && finish === "tool_calls") this.calls.askForResults(tool_calls, savedResults);
    else if (tool_calls) this.calls.node.append(el("p.dim", "The reply was cut off, so its calls are not sent back."));
    this.#status.after(...[failure && el("span.bad", failure), inspectLink(id)].filter(Boolean));
  }
}

// The calls of one reply, each with a field for its result.
import { el, say } from "./dom.js";

const SKIPPED = "The user skipped this call, so it has no result.";

export const callText = ({ function: made }) => `${made.name} ${made.arguments}`;

class Result {
  #field = Object.assign(el("textarea"), { rows: 1, spellcheck: false });
  #skip = Object.assign(el("input"), { type: "checkbox" });

  constructor(call, { text = "", skipped = false } = {}) {
    const name = `Result of ${call.function.name}`;
    Object.assign(this.#field, { value: text, placeholder: name, ariaLabel: name });
    this.#field.oninput = () => this.#setSkipped(false);
    this.#skip.onchange = () => this.#setSkipped(this.#skip.checked);
    this.#setSkipped(skipped);
    this.node = el("div.row.result", this.#field, el("label.check", this.#skip, "Skip"));
  }

  get state() {
    return { text: this.#field.value, skipped: this.#skip.checked };
  }

  #setSkipped(skipped) {
    this.#skip.checked = skipped;
    this.#field.required = !skipped;
  }

  skipIfEmpty() {
    if (!this.#field.value) this.#setSkipped(true);
  }

  lock(locked) {
    this.#field.readOnly = this.#skip.disabled = locked;
  }
}

// `node` is a form, which is submitted once every call has a result or is skipped.
export class Calls {
  #blocks = [];
  #results = [];
  #calls = [];
  #send = el("button.primary", "Send results");
  node = el("form.calls");

  show(calls) {
    calls.forEach((call, index) => {
      this.#blocks[index] ??= this.node.appendChild(el("pre"));
      say(this.#blocks[index], callText(call));
    });
  }

  askForResults(calls, saved = []) {
    this.#calls = calls;
    this.#results = calls.map((call, index) => new Result(call, saved[index]));
    this.#results.forEach((result, index) => this.#blocks[index].after(result.node));
    this.node.append(this.#send);
  }

  get results() {
    return this.#results.map((result) => result.state);
  }

  get messages() {
    return this.results.map(({ text, skipped }, index) => ({ role: "tool", tool_call_id: this.#calls[index].id, content: skipped ? SKIPPED : text }));
  }

  skipUnanswered() {
    for (const result of this.#results) result.skipIfEmpty();
  }

  lock(locked) {
    this.#send.hidden = locked;
    for (const result of this.#results) result.lock(locked);
  }
}

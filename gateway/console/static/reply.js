import { $, el, following, say, speed } from "./dom.js";
import { Markdown } from "./markdown.js";

// One long block is drawn whole each time. Resting after a slow draw keeps the page free for Stop.
const REST_PER_DRAW = 10;

export const inspectLink = (id) => id && Object.assign(el("a.admin", "Inspect"), { href: `#inspector/${id}` });

// One answer of the model: `message` is what the model gets back, and `about` is shown under it.
export class Reply {
  #thought = el("p");
  #details = Object.assign(el("details", el("summary", "Reasoning"), this.#thought), { open: true, hidden: true });
  #answer = new Markdown(el("div.answer"));
  #calls = el("div");
  #footer = el("p.dim.about", "Waiting for the model…");
  #frame = null;
  #restUntil = 0;
  node = el("div.message", this.#details, this.#answer.node, this.#calls, this.#footer);

  constructor({ message = { role: "assistant", content: "" }, about }) {
    this.message = message;
    this.about = about;
  }

  get isEmpty() {
    return !this.about.finish && !this.message.content && !this.message.reasoning_content;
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
    following($("thread"), () => {
      this.#drawMessage();
      say(this.#footer, `${this.#author()} · writing…`);
    });
    this.#restUntil = performance.now() + (performance.now() - began) * REST_PER_DRAW;
  }

  #drawMessage() {
    const { content, reasoning_content = "", tool_calls = [] } = this.message;
    this.#details.hidden = !reasoning_content;
    say(this.#thought, reasoning_content);
    this.#answer.show(content);
    while (this.#calls.children.length > tool_calls.length) this.#calls.lastChild.remove();
    tool_calls.forEach(({ function: made }, index) => {
      say(this.#calls.children[index] ?? this.#calls.appendChild(el("pre")), `${made.name} ${made.arguments}`);
    });
  }

  #author() {
    const { asked, model = asked } = this.about;
    return model === asked ? model : `${model}, in place of ${asked}`;
  }

  end() {
    const { finish, tokens, speed: rate, failure, id } = this.about;
    cancelAnimationFrame(this.#frame);
    // A call that was cut off cannot be answered, so it is neither sent back nor shown.
    if (finish !== "tool_calls") delete this.message.tool_calls;
    this.#drawMessage();
    const figures = [this.#author(), finish, tokens && `${tokens} tokens`, rate && speed(rate)];
    const parts = [el("span", figures.filter(Boolean).join(" · ")), failure && el("span.bad", failure), inspectLink(id)];
    this.#footer.replaceChildren(...parts.filter(Boolean));
  }
}

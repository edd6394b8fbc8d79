// A reply's text, with every character where the model wrote it. Only fenced code is set apart.
import { el } from "./dom.js";

const OPENING_FENCE = /^\s*(`{3,}(?!.*`)|~{3,})/;

// Text is only ever appended, so a reader's selection and scroll position outlast each new token.
export class Answer {
  node = el("div.answer");
  #taken = 0;
  #line = "";
  #text = null;
  #closingFence = null;

  show(text) {
    for (const piece of text.slice(this.#taken).match(/[^\n]*\n|[^\n]+/g) ?? []) {
      this.#text ??= this.#startBlock("p");
      this.#text.appendData(piece);
      this.#line += piece;
      if (piece.endsWith("\n")) this.#endLine();
    }
    this.#taken = text.length;
  }

  #startBlock(tag, text = "") {
    return this.node.appendChild(el(tag)).appendChild(new Text(text));
  }

  #endLine() {
    const line = this.#line;
    this.#line = "";
    if (this.#closingFence?.test(line)) this.#text = this.#closingFence = null;
    else if (!this.#closingFence && OPENING_FENCE.test(line)) this.#startCode(line);
  }

  // A line is known to be a fence only once it has ended, so it is moved out of the text before it.
  #startCode(line) {
    const fence = line.match(OPENING_FENCE)[1];
    this.#closingFence = new RegExp(`^\\s*${fence}+\\s*$`);
    this.#text.deleteData(this.#text.length - line.length, line.length);
    if (!this.#text.length) this.#text.parentNode.remove();
    this.#text = this.#startBlock("pre", line);
  }
}

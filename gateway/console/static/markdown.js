// Only marked's lexer is used. The nodes are built here, so no text is ever read as HTML.
import { el } from "./dom.js";
import { Marked } from "./marked.js";

const LINKABLE = /^(https?:\/\/|mailto:)/i;
// The line being written can still join the block before it, as the next item of a list does.
const OPEN_BLOCKS = 2;

// HTML stays ordinary text. So does a link's definition, which would change blocks already drawn.
const unread = () => undefined;
const marked = new Marked({ breaks: true, tokenizer: { html: unread, tag: unread, def: unread } });

const wrap = (tag) => (token) => holding(tag, token.tokens);

function holding(tag, tokens) {
  const node = el(tag);
  for (const token of tokens) node.append(build(token));
  return node;
}

function link(token, label) {
  if (!LINKABLE.test(token.href)) return token.raw;
  return Object.assign(label, { href: token.href, title: token.href, target: "_blank", rel: "noopener noreferrer" });
}

function list({ ordered, start, items }) {
  return Object.assign(holding(ordered ? "ol" : "ul", items), ordered && { start });
}

function table({ header, rows }) {
  const cell = (tag, { tokens, align }) => holding(align ? `${tag}.${align}` : tag, tokens);
  const row = (tag, cells) => el("tr", ...cells.map((each) => cell(tag, each)));
  return el("div.wide", el("table", row("th", header), ...rows.map((cells) => row("td", cells))));
}

const BUILDERS = {
  blockquote: wrap("blockquote"),
  br: () => el("br"),
  checkbox: ({ checked }) => (checked ? "☑ " : "☐ "),
  code: ({ text }) => el("pre", el("code", text)),
  codespan: ({ text }) => el("code", text),
  del: wrap("del"),
  em: wrap("em"),
  escape: ({ text }) => text,
  heading: ({ depth, tokens }) => holding(`h${Math.min(depth + 2, 6)}`, tokens),
  hr: () => el("hr"),
  image: (token) => link(token, el("a", token.text || token.href)),
  link: (token) => link(token, holding("a", token.tokens)),
  list,
  list_item: wrap("li"),
  paragraph: wrap("p"),
  space: () => "",
  strong: wrap("strong"),
  table,
  text: ({ tokens, text }) => (tokens ? holding("span", tokens) : text),
};

const build = (token) => BUILDERS[token.type]?.(token) ?? token.raw;

// Each block as its node and its source, with the blank lines around it.
function blocks(text) {
  const found = [];
  let source = "";
  try {
    for (const token of marked.lexer(text)) {
      source += token.raw;
      if (token.type === "space") continue;
      found.push({ source, node: el("div", build(token)) });
      source = "";
    }
  } catch {
    // Nesting deep enough to overflow the stack.
    return [{ source: text, node: el("pre", text) }];
  }
  return found;
}

// Draws a growing text. Blocks that can no longer change are not read or drawn again.
export class Markdown {
  #taken = 0;
  #open = "";
  #openNodes = [];

  constructor(node) {
    this.node = node;
  }

  show(text) {
    if (text.length === this.#taken) return;
    this.#open = (this.#open + text.slice(this.#taken)).replaceAll("\r\n", "\n");
    this.#taken = text.length;
    const found = blocks(this.#open);
    for (const node of this.#openNodes) node.remove();
    for (const { node } of found) this.node.append(node);
    while (found.length > OPEN_BLOCKS && this.#open.startsWith(found[0].source)) {
      this.#open = this.#open.slice(found.shift().source.length);
    }
    this.#openNodes = found.map(({ node }) => node);
  }
}

// Every string reaches the page as a text node, so nothing from a model or a client can become markup.
export const $ = (id) => document.getElementById(id);

export function el(spec, ...children) {
  const [tag, ...classes] = spec.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes);
  node.append(...children.filter(Boolean));
  return node;
}

export const badge = (text, kind = text) => el(`span.badge.${kind}`, text);
export const facts = (pairs) =>
  el("dl", ...Object.entries(pairs).map(([name, value]) => el("div", el("dt", name), el("dd", String(value ?? "–")))));
export const duration = (s) => (s == null ? "–" : s < 1 ? `${Math.round(s * 1000)} ms` : `${s.toFixed(1)} s`);
export const speed = (rate) => (rate == null ? "–" : `${rate.toFixed(rate < 100 ? 1 : 0)} tok/s`);

// A text that only grew is appended to, which keeps a reader's selection.
export function say(node, text) {
  const shown = node.firstChild;
  if (!shown || !text.startsWith(shown.data)) node.textContent = text;
  else if (text.length > shown.length) shown.appendData(text.slice(shown.length));
  node.hidden = !text;
}

const drawn = new WeakMap();

// Redraws only on a change, and gives the focus back to the control with the same id.
export function draw(node, data, build) {
  const state = JSON.stringify(data);
  if (drawn.get(node) === state) return;
  drawn.set(node, state);
  const focused = node.contains(document.activeElement) && document.activeElement.id;
  node.replaceChildren(...build().filter(Boolean));
  if (focused) $(focused)?.focus({ preventScroll: true });
}

// Returns whether the browser took the text. A page on plain HTTP has only the older way.
export async function copy(text) {
  if (navigator.clipboard) return navigator.clipboard.writeText(text).then(() => true, () => false);
  document.oncopy = (event) => {
    event.clipboardData.setData("text/plain", text);
    event.preventDefault();
  };
  const copied = document.execCommand("copy");
  document.oncopy = null;
  return copied;
}

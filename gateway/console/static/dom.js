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

export function say(node, text) {
  if (node.textContent !== text) node.textContent = text;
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

// Follows new text unless the reader has scrolled up.
export function following(node, change) {
  const atEnd = node.scrollHeight - node.scrollTop - node.clientHeight < 40;
  change();
  if (atEnd) node.scrollTop = node.scrollHeight;
}

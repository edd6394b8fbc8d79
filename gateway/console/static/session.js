// What outlasts a reload. It belongs to this tab, and a browser may refuse to hold it.
const slot = (name) => `llama-gateway ${location.pathname} ${name}`;

export function recall(name) {
  try {
    return JSON.parse(sessionStorage.getItem(slot(name)));
  } catch {
    return null;
  }
}

// Returns whether the browser took it.
export function keep(name, value) {
  try {
    sessionStorage.removeItem(slot(name));
    sessionStorage.setItem(slot(name), JSON.stringify(value));
    return true;
  } catch {
    return false;
  }
}

import { hasKey, KeyRefused, read, useKey } from "./api.js";
import { $, say } from "./dom.js";
import { keep, recall } from "./session.js";

const WRONG = "The gateway does not know this key. Check it and try again.";
const REVOKED = "The gateway no longer accepts your key. It may have been changed or removed. Enter another.";
const NOT_ADMIN = "This is neither an admin key nor the gateway's current admin token.";
let wantsAdmin = false;
let owner = recall("owner");
let isLeaving = false;

export const isSigningIn = () => !$("sign-in").hidden;

// A reload leaves nothing of the last key's on the page: no chat, log or request.
function startAfresh() {
  isLeaving = true;
  document.body.hidden = true;
  keep("owner", null);
  dispatchEvent(new Event("signout"));
  location.reload();
}

// Returns whether the page is starting afresh, because it has been showing another key's data.
export function noteCaller({ id }) {
  if (!isLeaving && owner !== null && owner !== id) startAfresh();
  if (!isLeaving) keep("owner", (owner = id));
  return isLeaving;
}

function show(open) {
  $("sign-in").hidden = !open;
  $("views").hidden = open;
  $("change-key").hidden = open || !hasKey();
  $("key").value = "";
  if (open) $("key").focus();
}

function ask(problem, mayCancel, asAdmin = false) {
  wantsAdmin = asAdmin;
  say($("key-problem"), problem);
  $("key-cancel").hidden = !mayCancel;
  $("sign-out").hidden = !hasKey();
  show(true);
}

export const askForKey = () => ask(hasKey() ? REVOKED : "", false);

export function closeSignIn() {
  show(false);
  dispatchEvent(new Event("signin"));
}

$("sign-in").onsubmit = async (event) => {
  event.preventDefault();
  const sentKey = $("key").value.trim();
  let caller;
  try {
    caller = await read("console/caller", { sentKey });
    if (wantsAdmin && !caller.admin) throw new Error(NOT_ADMIN);
  } catch (error) {
    say($("key-problem"), error instanceof KeyRefused ? WRONG : error.message);
    return $("key").select();
  }
  useKey(sentKey);
  if (!noteCaller(caller)) closeSignIn();
};

$("change-key").onclick = () => ask("", true);
$("key-cancel").onclick = closeSignIn;
$("become-admin").onclick = () => ask("", true, true);
$("sign-out").onclick = () => {
  useKey("");
  startAfresh();
};

show(false);

import { call, hasKey, KeyRefused, useKey } from "./api.js";
import { $, say } from "./dom.js";

const WRONG = "The gateway does not know this key. Check it and try again.";
const REVOKED = "The gateway no longer accepts your key. It may have been changed or removed. Enter another.";
const NOT_ADMIN = "This is neither an admin key nor the gateway's current admin token.";
let wantsAdmin = false;

export const isSigningIn = () => !$("sign-in").hidden;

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
  try {
    const { admin } = await (await call("console/caller", { sentKey })).json();
    if (wantsAdmin && !admin) throw new Error(NOT_ADMIN);
  } catch (error) {
    say($("key-problem"), error instanceof KeyRefused ? WRONG : error.message);
    return $("key").select();
  }
  useKey(sentKey);
  closeSignIn();
};

$("change-key").onclick = () => ask("", true);
$("key-cancel").onclick = closeSignIn;
$("become-admin").onclick = () => ask("", true, true);
$("sign-out").onclick = () => {
  useKey("");
  dispatchEvent(new Event("signout"));
  location.reload();
};

show(false);

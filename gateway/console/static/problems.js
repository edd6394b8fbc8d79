// What is wrong with the gateway's files. Errors show above every view, and warnings above the models.
import { $, say } from "./dom.js";

const REFUSED = "The edit of the presets was refused, and the last good presets still run:";

export function showProblems({ problems = [], reload_error }, models) {
  // A disabled model's card has its error, and a refusal may quote one.
  const shownElsewhere = [reload_error, ...models.map((model) => model.status.error)].filter(Boolean);
  const fresh = problems.filter((problem) => !shownElsewhere.some((text) => text.includes(problem.replace(/^\w+: /, ""))));
  const isError = (problem) => problem.startsWith("error: ");
  say($("problems"), [reload_error && `${REFUSED}\n${reload_error}`, ...fresh.filter(isError)].filter(Boolean).join("\n"));
  say($("warnings"), fresh.filter((problem) => !isError(problem)).join("\n"));
}

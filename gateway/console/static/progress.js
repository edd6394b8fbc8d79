// What a running request is doing, for the chat and the inspector.
const count = (tokens) => tokens.toLocaleString();
const PHASES = { reading: "waiting", loading: "loading the model", queued: "queued", prompt: "reading the prompt", reply: "writing the reply" };

function timeLeft(seconds) {
  const whole = Math.ceil(seconds);
  return whole < 60 ? `about ${whole} s left` : `about ${Math.floor(whole / 60)} min ${whole % 60} s left`;
}

// `fraction` is the part of the prompt that is done, and null in any other phase.
export function progress({ phase, prompt_tokens, processed_tokens, seconds_left, output_tokens }) {
  const inPrompt = phase === "prompt" && prompt_tokens > 0;
  const parts = [
    PHASES[phase],
    inPrompt && `${count(processed_tokens)} of ${count(prompt_tokens)} tokens`,
    inPrompt && seconds_left && timeLeft(seconds_left),
    phase === "reply" && output_tokens && `${count(output_tokens)} tokens`,
  ];
  return { text: parts.filter(Boolean).join(" · "), fraction: inPrompt ? processed_tokens / prompt_tokens : null };
}

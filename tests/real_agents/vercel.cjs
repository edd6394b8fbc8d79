// A streamed tool loop on the Vercel AI SDK's default OpenAI provider, with no option changed.
const { readFileSync } = require("node:fs");
const { openai } = require("@ai-sdk/openai");
const { stepCountIs, streamText, tool } = require("ai");
const { z } = require("zod");

async function main(prompt) {
  if (prompt === "--version") return console.log(require("ai/package.json").version);
  const readNote = tool({
    description: "Read the note.",
    inputSchema: z.object({}),
    execute: async () => readFileSync("note.txt", "utf8"),
  });
  const result = streamText({
    model: openai(process.env.MODEL),
    prompt,
    tools: { read_note: readNote },
    stopWhen: stepCountIs(2),
  });
  for await (const part of result.fullStream) {
    if (part.type === "error") throw part.error;
    if (part.type === "text-delta") process.stdout.write(part.text);
  }
}

main(process.argv[2]);

import { button, byId, element } from "./dom.js";

/** @import { Profile } from "./account.js" */
/** @typedef {{needs?: "clientTools" | "builtins" | "subagents", label: string, detail: string, prompt: string}} Suggestion */

const DEMO_MODEL = "demo/echo";

/**
 * @param {string} tool
 * @param {object} args
 */
const call = (tool, args) => `/call ${tool} ${JSON.stringify(args)}`;

/** @type {Suggestion[]} */
const FOR_THE_DEMO = [
  { label: "Stream some Markdown", detail: "It comes back as you sent it", prompt: "## Hello\n\nThis is **Markdown**, with `code`." },
  { needs: "clientTools", label: "Run a tool in this page", detail: "Reads this device's clock", prompt: call("host__local_time", {}) },
  { needs: "builtins", label: "Approve a change", detail: "Shows the diff before it writes", prompt: call("write", { path: "hello.txt", content: "Hello\n" }) },
  { needs: "clientTools", label: "Approve a download", detail: "Asks before it saves a file", prompt: call("host__save_file", { name: "hello.txt", content: "Hello\n" }) },
  { needs: "subagents", label: "Start a subagent", detail: "Watch it work", prompt: call("dispatch_subagent", { subagents: [{ agent: "general", task: "Say hello" }] }) },
];

/** @type {Suggestion[]} */
const FOR_A_MODEL = [
  { label: "See what it can do", detail: "Lists its tools", prompt: "Which tools do you have, and what is each for?" },
  { needs: "builtins", label: "Look around the project", detail: "Reads the files in your workspace", prompt: "List the files in this project and sum up what they are." },
  { needs: "clientTools", label: "Run a tool in this page", detail: "Reads this device's clock", prompt: "What time is it here, and in Tokyo?" },
  { needs: "clientTools", label: "Make a file", detail: "Asks before it saves a download", prompt: "Save a CSV of the planets and their masses to my device." },
  { needs: "subagents", label: "Split up a question", detail: "Sends out two subagents", prompt: "Have one subagent argue for SQLite and one for Postgres, then decide." },
];

/**
 * Fills in what an empty conversation shows.
 * @param {Profile} profile
 * @param {string} model
 * @param {(prompt: string) => void} onChoose
 */
export function showWelcome(profile, model, onChoose) {
  // Drawing it again would take focus from a suggestion.
  if (byId("welcome").dataset.model === model) return;
  byId("welcome").dataset.model = model;
  const isDemo = model === DEMO_MODEL;
  byId("welcome-text").textContent = isDemo
    ? `${DEMO_MODEL} is an offline demo, not a language model: it repeats what you send, and calls a tool on /call NAME JSON. ` +
      "For real answers, start the gateway with a provider's key and --model."
    : `You are talking to ${model || "the runtime's default model"}. Its tool calls show here as they happen.`;
  const offered = (isDemo ? FOR_THE_DEMO : FOR_A_MODEL).filter(({ needs }) => !needs || profile[needs]).slice(0, 4);
  const choices = offered.map(({ label, detail, prompt }) => {
    const choice = button(label, () => onChoose(prompt));
    choice.append(element("small", {}, detail));
    return choice;
  });
  byId("suggestions").replaceChildren(...choices);
}

// Plain functions as tools: their declarations, and their results.

import { hasKind, JangateError, messageOf } from "./errors.js";

/** @import { Tools } from "./options.js" */
/** @import { Content, ToolDeclaration, ToolRequest, ToolRespondParams } from "./wire.js" */

/** @param {Tools<any>} tools @returns {ToolDeclaration[]} */
export function declare(tools) {
  return Object.entries(tools).map(([name, tool]) => {
    if (typeof tool === "function") return { name };
    if (typeof tool?.run !== "function") throw invalidTools(`the tool ${name} must be a function, or have a function run`);
    const { description, parameters, capability } = tool;
    return { name, description, parameters, capability };
  });
}

/**
 * The runtime respells other names, and their prompts could then not be told from a remote tool's.
 * @param {Tools} tools
 */
export function declareOwn(tools) {
  const awkward = Object.keys(tools).find((name) => !/^[\w-]{1,58}$/.test(name) || name.includes("__"));
  if (awkward === undefined) return declare(tools);
  throw invalidTools(`the tool name "${awkward}" must be up to 58 letters, digits, hyphens and single underscores`);
}

/** @param {Tools} tools @param {string | undefined} advertisedName */
export const isOwnTool = (tools, advertisedName) => Object.keys(tools).some((name) => `host__${name}` === advertisedName);

/**
 * Runs a call and sends its answer, unless it is withdrawn first. Never throws.
 * @template {{ signal: AbortSignal }} Context
 * @param {Tools<Context>} tools
 * @param {ToolRequest} request
 * @param {Context} context
 * @param {(answer: ToolRespondParams) => Promise<unknown>} respond
 * @returns {Promise<unknown>} Why no answer could be given, if so.
 */
export async function answerCall(tools, { request_id: requestId, tool_name: name, args }, context, respond) {
  /** @type {ToolRespondParams} */
  let answer;
  try {
    if (!Object.hasOwn(tools, name)) throw new Error(`this client has no tool named ${name}`);
    const tool = tools[name];
    const result = await (typeof tool === "function" ? tool(args ?? {}, context) : tool.run(args ?? {}, context));
    answer = { requestId, content: toContent(result) };
  } catch (error) {
    answer = { requestId, content: messageOf(error) || "the tool failed", isError: true };
  }
  const send = async (/** @type {ToolRespondParams} */ params) => {
    try {
      if (!context.signal.aborted) await respond(params);
    } catch (error) {
      if (!hasKind(error, "not_pending")) return error;
    }
  };
  // A refused answer leaves the call pending, so the model is told why instead.
  const refusal = await send(answer);
  return refusal && send({ requestId, content: `the tool ran, but its result was refused: ${messageOf(refusal)}`, isError: true });
}

/** @param {unknown} result @returns {Content} */
function toContent(result) {
  if (typeof result === "string") return result;
  if (Array.isArray(result) && result.length > 0 && result.every(isPart)) return result;
  return JSON.stringify(result) ?? "";
}

/** @param {any} value */
const isPart = (value) =>
  (value?.type === "text" && typeof value.text === "string") ||
  (value?.type === "image_url" && typeof value.image_url?.url === "string");

/** @param {string} message */
const invalidTools = (message) => new JangateError(message, { kind: "invalid_tools" });

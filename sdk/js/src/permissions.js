// Permission prompts: who decides, and what the model is told.

import { deliver, findAdvertised } from "./tools.js";

/** @import { Handlers } from "./options.js" */
/** @import { Decision, PermissionRequest, PermissionRespondParams } from "./wire.js" */

const NO_HANDLER = "this call needs approval, and the client has no onPermission handler to give it";

/**
 * Decides and answers, unless the prompt is withdrawn first. Never throws.
 * @param {Handlers} handlers
 * @param {PermissionRequest} request
 * @param {AbortSignal} signal
 * @param {(answer: PermissionRespondParams) => Promise<unknown>} respond
 * @returns {Promise<unknown>} Why no answer could be given, if so.
 */
export async function answerPrompt(handlers, request, signal, respond) {
  const requestId = request.request_id ?? "";
  const { decision, reason } = await decide(handlers, request, signal);
  const refusal = await deliver(() => respond({ requestId, decision, reason }), signal);
  // Jan refuses any reason and the gateway a huge one, so then the denial is sent without it.
  return refusal && reason !== undefined ? deliver(() => respond({ requestId, decision }), signal) : refusal;
}

/**
 * Denies the call unless the handler gives one of the answers that allow it.
 * @param {Handlers} handlers
 * @param {PermissionRequest} request
 * @param {AbortSignal} signal
 * @returns {Promise<{ decision: Decision, reason?: string }>}
 */
async function decide({ tools = {}, onPermission }, request, signal) {
  try {
    if (!onPermission) {
      const own = await findAdvertised(tools, request.tool_name ?? "");
      return own && own.capability !== "actuator" ? { decision: "allow_once" } : { decision: "deny", reason: NO_HANDLER };
    }
    const choice = await onPermission(request, { signal });
    if (choice === true) return { decision: "allow_once" };
    if (choice === "allow_once" || choice === "allow_always") return { decision: choice };
    const isDenial = typeof choice === "object" && choice?.decision === "deny";
    return { decision: "deny", reason: isDenial ? choice.reason : undefined };
  } catch (error) {
    if (!signal.aborted) console.error("jangate: deciding on a prompt failed, so the call is denied:", error);
    return { decision: "deny" };
  }
}

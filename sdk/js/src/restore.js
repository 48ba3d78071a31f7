// Takes over the lease, and the turn, that the page had before it was reloaded.

import { hasKind, JangateError } from "./errors.js";
import { Lease, RESUME_PATH } from "./lease.js";
import { SessionState } from "./session-state.js";
import { TurnRun } from "./turn-run.js";

/** @import { Link } from "./link.js" */
/** @import { TurnPlace } from "./saved-state.js" */
/** @import { Socket } from "./socket.js" */
/** @import { Content } from "./wire.js" */

/** @typedef {{ run: TurnRun, active: boolean, place: TurnPlace }} RestoredTurn */

/** @param {Link} link @returns {Promise<RestoredTurn | null>} */
export async function restore(link) {
  const { gateway } = link;
  const saved = link.saved.read();
  if (!saved) return null;
  const { leaseId, recipes, lastTurn } = saved;
  const lease = new Lease(gateway, leaseId);
  try {
    const { socket, state } = await gateway.dial(RESUME_PATH, gateway.connectTimeout, (it) => takeOver(it, leaseId));
    const { sessionId = "", turnId, input } = state.activeTurn ?? state.lastTurn ?? {};
    const isOpen = Object.hasOwn(recipes, sessionId) && state.sessions.some((it) => it.sessionId === sessionId);
    // A copy of the tab may have started a later turn than the one that is noted here.
    const place = lastTurn && lastTurn.id === turnId ? lastTurn.place : {};
    let run;
    if (turnId && isOpen) {
      const session = SessionState.restored(link, sessionId, recipes[sessionId], lease);
      run = new TurnRun(link, session, /** @type {Content} */ (input ?? ""));
      run.questions.inherit(state.pending);
      run.follow(lease, turnId);
      link.noteTurn(turnId, place);
    } else if (state.activeTurn) {
      // Nobody could answer this turn, and it would stand in the way of every other.
      await socket.close();
      return null;
    }
    const replayed = lease.replay(socket, state);
    link.adopt(lease);
    await replayed;
    return run ? { run, active: Boolean(state.activeTurn), place } : null;
  } catch (error) {
    if (!hasKind(error, "unknown_lease", "replay_gap", "forbidden", "draining", "runtime_exited")) throw error;
    await lease.close(/** @type {JangateError} */ (error));
    link.sessions.clear();
    return null;
  }
}

/** @param {Socket} socket @param {string} leaseId */
async function takeOver(socket, leaseId) {
  const state = await socket.call("gateway/resume", { leaseId });
  // Without this count, a call that was answered before the reload would run again.
  if (state.replayEnd === undefined) throw new JangateError("the gateway is older than this SDK", { kind: "replay_gap" });
  // If the runtime went on to refuse that turn, no frame would say so.
  if (state.activeTurn && !state.activeTurn.turnId) {
    throw new JangateError("the runtime has not accepted the turn yet", { kind: "timeout", retryable: true });
  }
  return { socket, state };
}

import { byId, typedById } from "./dom.js";
import { sentence } from "./notices.js";
import { tab } from "./tab-state.js";

/** @import { Me } from "../../sdk/js/src/index.js" */

class Refusal extends Error {}

/**
 * @param {string} path
 * @param {RequestInit} options
 */
async function ask(path, options) {
  const response = await fetch(path, options).catch(() => {
    throw new Error("the gateway cannot be reached");
  });
  if (response.ok) return response.json();
  const problem = await response.json().catch(() => ({}));
  throw new (response.status === 401 ? Refusal : Error)(problem.detail ?? `the gateway answered ${response.status}`);
}

/**
 * Over HTTP, because the profile to connect to is not known until this has answered.
 * @param {string} token
 * @returns {Promise<Me>}
 */
async function identify(token) {
  if (!/^[!-~]+$/.test(token)) throw new Refusal("that is not a token");
  return ask("v1/me", { headers: { authorization: `Bearer ${token}` } });
}

/** @param {string} token */
async function adopt(token) {
  const me = await identify(token);
  if (!me.profiles.length) throw new Refusal("this token's scopes allow none of the gateway's profiles");
  const user = JSON.stringify([me.issuer, me.tenant, me.subject]);
  if (tab.user.get() !== user) sessionStorage.clear();
  tab.user.set(user);
  tab.token.set(token);
  return me;
}

/** Reads the sign-in code from the link, and removes it from the address bar and the history. */
function takeCode() {
  const code = new URLSearchParams(location.hash.slice(1)).get("code");
  if (code !== null) history.replaceState(null, "", location.pathname + location.search);
  return code;
}

/**
 * @param {string} reason
 * @returns {Promise<Me>}
 */
function askForToken(reason) {
  const input = typedById("token", HTMLInputElement);
  byId("sign-in").hidden = false;
  byId("sign-in-error").textContent = reason;
  input.focus();
  return new Promise((resolve) => {
    byId("sign-in-form").addEventListener("submit", async (event) => {
      event.preventDefault();
      try {
        resolve(await adopt(input.value.trim()));
        byId("sign-in").remove();
      } catch (error) {
        byId("sign-in-error").textContent = sentence(error);
        input.select();
      }
    });
  });
}

/** Tries the link's code, then this tab's token, and then asks. */
export async function signIn() {
  // A link pasted into an open console changes only the fragment, which loads nothing.
  addEventListener("hashchange", () => location.hash.includes("code=") && location.reload());
  const [code, held] = [takeCode(), tab.token.get()];
  let reason = tab.signInReason.get() ?? "";
  tab.signInReason.set(null);
  try {
    if (code) {
      const request = { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify({ code }) };
      return await adopt((await ask("v1/auth/exchange", request)).token);
    }
  } catch (error) {
    reason = sentence(error);
  }
  try {
    if (held) return await adopt(held);
  } catch (error) {
    if (error instanceof Refusal) tab.token.set(null);
    reason = sentence(error);
  }
  return askForToken(reason);
}

/**
 * Keeps the draft and the lease, for the same user to come back to.
 * @param {string} reason
 */
export function signInAgain(reason) {
  tab.token.set(null);
  tab.signInReason.set(reason);
  location.reload();
}

// The sidebar's account: who is signed in, with which profile, and what they have used.

import { byId, typedById } from "./dom.js";
import { reporting } from "./notices.js";
import { showUsage } from "./usage.js";

/** @import { Me } from "../../sdk/js/src/index.js" */
/** @typedef {Me["profiles"][number]} Profile */

/**
 * @param {Me} me
 * @param {string} profile
 * @param {{onSignOut: () => unknown, onProfile: (name: string) => Promise<void>}} handlers
 */
export function setUpAccount(me, profile, { onSignOut, onProfile }) {
  byId("subject").textContent = byId("subject").title = me.subject;
  byId("avatar").textContent = [...me.subject][0];
  byId("sign-out").addEventListener("click", reporting(onSignOut));
  showUsage(me);

  const picker = typedById("profile", HTMLSelectElement);
  picker.append(...me.profiles.map(({ name }) => new Option(name, name, false, name === profile)));
  byId("profile-field").hidden = me.profiles.length < 2;
  const change = async () => {
    const chosen = picker.value;
    // A confirmed change reloads the page. Until then, the picker shows the profile in use.
    picker.value = profile;
    await onProfile(chosen);
  };
  picker.addEventListener("change", reporting(change));
}

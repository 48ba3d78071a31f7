// What outlives a reload, but not the tab. The SDK keeps its lease in the same storage.

/** @param {string} name */
function slot(name) {
  const key = `jangate.console.${name}`;
  return {
    get: () => sessionStorage.getItem(key),
    /** @param {string | null} value */
    set: (value) => (value ? sessionStorage.setItem(key, value) : sessionStorage.removeItem(key)),
  };
}

export const tab = {
  token: slot("token"),
  profile: slot("profile"),
  thread: slot("thread"),
  draft: slot("draft"),
  /** The user to whom the saved draft, thread and lease belong. */
  user: slot("user"),
  signInReason: slot("signInReason"),
};

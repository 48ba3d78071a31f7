/** @import { Store } from "./options.js" */
/** @import { Recipe } from "./session-state.js" */

/** @typedef {{ messageId?: string, keep?: number }} TurnPlace Where a turn goes in its thread, as far as `send` was told. */
/** @typedef {{ leaseId: string, recipes: Record<string, Recipe>, lastTurn?: { id: string, place: TurnPlace } }} Saved */

/** The state that survives a reload. If storage is full, blocked or damaged, the page just starts anew. */
export class SavedState {
  #storage;
  #key;

  /** @param {Store | undefined} storage @param {string} key */
  constructor(storage, key) {
    this.#storage = storage;
    this.#key = key;
  }

  /** @returns {Saved | null} */
  read() {
    const saved = this.#attempt((storage) => JSON.parse(storage.getItem(this.#key) ?? "null"));
    return typeof saved?.leaseId === "string" && saved.recipes ? saved : null;
  }

  /** @param {Saved} saved */
  write(saved) {
    this.#attempt((storage) => storage.setItem(this.#key, JSON.stringify(saved)));
  }

  clear() {
    this.#attempt((storage) => storage.removeItem(this.#key));
  }

  /** @param {(storage: Store) => any} access */
  #attempt(access) {
    try {
      return this.#storage && access(this.#storage);
    } catch {
      return null;
    }
  }
}

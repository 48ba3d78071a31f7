import { askForText } from "./dialogs.js";
import { typedById } from "./dom.js";
import { showNotice } from "./notices.js";

/** The value of the option that asks for a name. No model can be called `*`. */
const OTHER = "*";

/** Lists the profile's named models, and takes any name that its patterns allow. */
export class ModelPicker {
  /** Empty when the runtime chooses. */
  model = "";
  #select = typedById("model", HTMLSelectElement);
  #profile;

  /**
   * @param {import("./account.js").Profile} profile
   * @param {() => void} onChange
   */
  constructor(profile, onChange) {
    this.#profile = profile;
    this.#select.append(...profile.models.map((name) => new Option(name, name)));
    if (profile.modelPatterns.length) this.#select.append(new Option("Another model…", OTHER));
    this.#show(profile.model ?? "");
    this.#select.addEventListener("change", async () => {
      this.#show(this.#select.value === OTHER ? await this.#askForName() : this.#select.value);
      onChange();
    });
  }

  /** @param {boolean} isEnabled */
  setEnabled(isEnabled) {
    this.#select.disabled = !isEnabled;
  }

  /**
   * Takes up a saved conversation's model, if this profile allows it.
   * @param {string} model
   */
  prefer(model) {
    if (this.#allows(model)) this.#show(model);
  }

  /** @param {string} model */
  #allows(model) {
    const { models, modelPatterns } = this.#profile;
    return models.includes(model) || modelPatterns.some((pattern) => model.startsWith(pattern.slice(0, -1)));
  }

  /** @param {string} model */
  #show(model) {
    const isListed = [...this.#select.options].some((option) => option.value === model);
    if (!isListed) this.#select.prepend(new Option(model || "Default model", model));
    this.model = this.#select.value = model;
  }

  async #askForName() {
    const text = `This profile allows ${this.#profile.modelPatterns.join(", ")}.`;
    const name = await askForText({ title: "Another model", text, label: "Model name", action: "Use" });
    if (name && name !== OTHER && this.#allows(name)) return name;
    if (name) showNotice(`${name} is not allowed. ${text}`);
    return this.model;
  }
}

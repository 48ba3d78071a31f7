import { Attachments } from "./attachments.js";
import { byId, typedById } from "./dom.js";
import { reporting } from "./notices.js";
import { tab } from "./tab-state.js";
import { imageUrlsOf, textOf } from "./transcript/content.js";

/** @import { Content } from "../../sdk/js/src/index.js" */
/** @import { Upload } from "./attachments.js" */
/** @import { State } from "./conversation.js" */

/** A touch keyboard has no Shift+Enter, so there Enter makes a new line. */
const isTouch = matchMedia("(pointer: coarse)");

/** The message box. While a turn runs, it steers that turn, if the agent allows. */
export class Composer {
  #box = typedById("message", HTMLTextAreaElement);
  #attachments;
  /** @type {State} */
  #state = "loading";
  #handlers;

  /**
   * `onUpload` is given where the profile takes files, and `onSteer` where its agent can be steered.
   * @param {{onSend: (input: Content) => unknown, onSteer?: (text: string) => Promise<void>, onStop: () => unknown, onUpload?: Upload}} handlers
   */
  constructor(handlers) {
    this.#handlers = handlers;
    this.#attachments = new Attachments(handlers.onUpload);
    const [submit, stop] = [reporting(() => this.#submit()), reporting(handlers.onStop)];
    byId("composer").addEventListener("submit", (event) => {
      event.preventDefault();
      submit();
    });
    byId("stop").addEventListener("click", stop);
    this.#box.addEventListener("input", () => this.#keepDraft());
    this.#box.addEventListener("keydown", (event) => {
      if (event.isComposing) return;
      if (event.key === "Escape" && this.#state === "running") stop();
      if (event.key !== "Enter" || event.shiftKey || isTouch.matches) return;
      event.preventDefault();
      submit();
    });
    this.#acceptFiles();
    this.#write(tab.draft.get() ?? "");
    this.setState("loading");
  }

  focus() {
    this.#box.focus();
  }

  /** @param {string} text */
  submitText(text) {
    this.focus();
    this.#handlers.onSend(text);
  }

  /** Puts a message that was not sent in front of the draft. @param {Content} input */
  handBack(input) {
    this.#write(`${textOf(input)} ${this.#box.value}`.trim());
    for (const url of imageUrlsOf(input)) this.#attachments.handBack(url);
  }

  /** @param {State} state */
  setState(state) {
    this.#state = state;
    const isRunning = state === "running";
    if (!isRunning && document.activeElement === byId("stop")) this.focus();
    byId("stop").hidden = !isRunning;
    const steers = isRunning && Boolean(this.#handlers.onSteer);
    byId("send").textContent = steers ? "Steer" : "Send";
    byId("send").toggleAttribute("disabled", state !== "idle" && !steers);
    this.#box.placeholder = steers ? "Steer the agent while it works" : "Message the agent";
    byId("hint").textContent = steers ? "Enter steers · Esc stops" : isRunning ? "Esc stops" : "Enter sends · Shift+Enter adds a line";
  }

  /** The message and its files stay in the box. */
  stopUploading() {
    this.#attachments.stopUploading();
  }

  #acceptFiles() {
    const [form, picker] = [byId("composer"), typedById("files", HTMLInputElement)];
    if (this.#handlers.onUpload) {
      picker.accept = "";
      byId("attach").ariaLabel = byId("attach").title = "Attach files";
    }
    const add = reporting((/** @type {FileList} */ files) => this.#attachments.add([...files]));
    /** @type {(event: Event, data: DataTransfer | null) => void} */
    const take = (event, data) => {
      if (!data?.files.length) return;
      event.preventDefault();
      add(data.files);
    };
    byId("attach").addEventListener("click", () => picker.click());
    picker.addEventListener("change", () => {
      if (picker.files) add(picker.files);
      picker.value = "";
    });
    // Office programs copy a picture of the text along with the text.
    form.addEventListener("paste", (event) => event.clipboardData?.types.includes("text/rtf") || take(event, event.clipboardData));
    byId("chat").addEventListener("dragover", (event) => event.dataTransfer?.types.includes("Files") && event.preventDefault());
    byId("chat").addEventListener("drop", (event) => take(event, event.dataTransfer));
  }

  async #submit() {
    if (this.#state === "running" && this.#box.value.trim()) return this.#steer(this.#box.value.trim());
    const paths = this.#state === "idle" ? await this.#attachments.upload() : null;
    if (!paths || this.#state !== "idle") return;
    const text = `${this.#box.value.trim()}\n\n${paths.map((path) => `Attached: ${path}`).join("\n")}`.trim();
    const images = this.#attachments.urls.map((url) => /** @type {const} */ ({ type: "image_url", image_url: { url } }));
    if (!text && images.length === 0) return;
    this.#write("");
    this.#attachments.clear();
    const words = text ? [/** @type {const} */ ({ type: "text", text })] : [];
    await this.#handlers.onSend(images.length ? [...words, ...images] : text);
  }

  /**
   * Steering is text alone, so any attachments wait for the next message.
   * @param {string} text
   */
  async #steer(text) {
    if (!this.#handlers.onSteer) return;
    this.#write("");
    try {
      await this.#handlers.onSteer(text);
    } catch (error) {
      this.handBack(text);
      throw error;
    }
  }

  /** @param {string} text */
  #write(text) {
    this.#box.value = text;
    this.#keepDraft();
  }

  #keepDraft() {
    this.#box.style.height = "auto";
    this.#box.style.height = `${this.#box.scrollHeight}px`;
    // A longer draft could fill sessionStorage, where the SDK also saves the lease's id.
    tab.draft.set(this.#box.value.length < 100_000 ? this.#box.value : null);
  }
}

import { JangateError } from "./errors.js";
import { answerPrompt } from "./permissions.js";
import { answerCall, deliver, findDeclared, idempotencyKeyOf, runCall, runInherited } from "./tools.js";

/** @import { RunAnswer, RunHandlers } from "./options.js" */
/** @import { Question } from "./questions.js" */
/** @import { Run } from "./run.js" */
/** @import { RunRecord } from "./wire.js" */

/** The gateway has judged the answer itself. Any other failure says nothing about it. */
const REFUSALS = [400, 409, 413];
/** After these, a question may have been answered elsewhere or withdrawn. */
const CLOSING_RECORDS = ["permission_decision", "tool_request_cancelled", "tool_result", "subagent_end"];

/**
 * Gives a run's calls and prompts to the app's handlers, each once. The journal says when to look, and the run's
 * `pending` says what is open, so a replay runs nothing that has been answered.
 */
export class RunQuestions {
  #run;
  #handlers;
  /** What the journal has shown, and has not been looked up in `pending`. @type {Map<string, Question>} */
  #unchecked = new Map();
  /** @type {Map<string, { question: Question, withdrawal: AbortController }>} */
  #open = new Map();
  /** All that was given to a handler. A continued run shows its open requests again. @type {Set<string>} */
  #taken = new Set();
  /** What another process may have begun. */
  #inherited;
  /** Answers that an outage kept back, for the next loop to send. @type {Map<string, RunAnswer>} */
  #unsent = new Map();
  /** How to fail each loop that is reading the journal. @type {Set<(error: unknown) => void>} */
  #loops = new Set();
  /** @type {AbortController | undefined} */
  #checking;
  #isStale = false;

  /** @param {Run<any>} run @param {RunHandlers} handlers */
  constructor(run, handlers) {
    this.#run = run;
    this.#handlers = handlers;
    this.#inherited = new Set(handlers.takeOver ? run.pending.map(idOf) : []);
  }

  /** Serves the run until the function that it returns is called. @param {(error: unknown) => void} fail */
  attend(fail) {
    this.#loops.add(fail);
    this.#check();
    return () => {
      this.#loops.delete(fail);
      if (this.#loops.size > 0) return;
      this.#checking?.abort();
      this.#checking = undefined;
      // A prompt can be asked again. A tool that has begun cannot, so it goes on.
      for (const [id, { question }] of this.#open) if (question.type === "permission_request") this.#putBack(id, question);
    };
  }

  /** @param {RunRecord} record */
  observe(record) {
    if (record.type === "subagent") {
      this.observe(record.event);
    } else if (record.type === "tool_request" || record.type === "permission_request") {
      if (!this.#taken.has(idOf(record))) this.#unchecked.set(idOf(record), record);
      this.#check();
    } else if (record.type === "result") {
      this.end();
    } else if (CLOSING_RECORDS.includes(record.type)) {
      if ("request_id" in record) this.#withdraw(record.request_id);
      this.#check();
    }
  }

  /** The run has ended. */
  end() {
    this.#unchecked.clear();
    for (const id of this.#open.keys()) this.#withdraw(id);
  }

  /** One request is made at a time, so a replay of many questions costs few. */
  async #check() {
    this.#isStale = true;
    if (this.#checking) return;
    const { signal } = (this.#checking = new AbortController());
    try {
      while (this.#isStale && this.#unchecked.size + this.#open.size > 0) {
        this.#isStale = false;
        // A question that is shown after this may be newer than the reply.
        const shown = [...this.#unchecked];
        const { pending } = await this.#run.refresh({ signal });
        signal.throwIfAborted();
        const open = new Set(/** @type {Question[]} */ (pending).map(idOf));
        for (const id of this.#open.keys()) if (!open.has(id)) this.#withdraw(id);
        for (const [id, question] of shown) if (this.#unchecked.delete(id) && open.has(id)) this.#serve(id, question);
      }
    } catch (error) {
      if (!signal.aborted) this.#fail(error);
    } finally {
      if (!signal.aborted) this.#checking = undefined;
    }
  }

  /** @param {string} id @param {Question} question */
  async #serve(id, question) {
    const withdrawal = new AbortController();
    const { signal } = withdrawal;
    this.#taken.add(id);
    this.#open.set(id, { question, withdrawal });
    /** @type {unknown} */
    let outage;
    /** @param {RunAnswer} answer */
    const respond = (answer) =>
      this.#run.answer(id, answer, { signal }).catch((error) => {
        if (signal.aborted || (error instanceof JangateError && REFUSALS.includes(error.code ?? 0))) throw error;
        this.#unsent.set(id, answer);
        outage = error;
      });
    const failure = (await this.#answer(id, question, signal, respond)) ?? outage;
    if (signal.aborted) return;
    this.#open.delete(id);
    if (!failure) return;
    this.#inherited.add(id);
    this.#putBack(id, question);
    this.#fail(failure);
  }

  /**
   * What no handler here is for stays open, for a person or another process.
   * @param {string} id
   * @param {Question} question
   * @param {AbortSignal} signal
   * @param {(answer: any) => Promise<unknown>} respond
   * @returns {Promise<unknown>} Why the answer was refused, if it was.
   */
  async #answer(id, question, signal, respond) {
    const { tools = {}, onPermission } = this.#handlers;
    const unsent = this.#unsent.get(id);
    if (this.#unsent.delete(id)) return deliver(() => respond(unsent), signal);
    if (question.type === "permission_request") return onPermission && answerPrompt(this.#handlers, question, signal, respond);
    if (!findDeclared(tools, question.tool_name)) return;
    const context = { signal, idempotencyKey: idempotencyKeyOf(question, this.#run.id) };
    const outcome = await (this.#inherited.has(id) ? runInherited : runCall)(tools, question, context);
    return answerCall(id, outcome, signal, respond);
  }

  /** @param {string} id */
  #withdraw(id) {
    this.#open.get(id)?.withdrawal.abort();
    this.#open.delete(id);
  }

  /** @param {string} id @param {Question} question */
  #putBack(id, question) {
    this.#withdraw(id);
    this.#taken.delete(id);
    this.#unchecked.set(id, question);
  }

  /** @param {unknown} error */
  #fail(error) {
    for (const fail of [...this.#loops]) fail(error);
  }
}

/** @param {Question} question */
const idOf = (question) => question.request_id ?? "";

// A turn's or a run's output schema: the JSON Schema that is sent, and the value that comes back.

import { InvalidOutputError, JangateError, messageOf } from "./errors.js";

/** @import { TurnResult } from "./turn.js" */

/**
 * What is used of a Standard Schema, which Zod, Valibot and ArkType all give.
 * @template [Output=unknown]
 * @typedef {{ readonly "~standard": StandardProps<Output> }} StandardSchema
 */

/**
 * @template Output
 * @typedef {object} StandardProps
 * @property {string} vendor
 * @property {(value: unknown) => Verdict | Promise<Verdict>} validate
 * @property {{ input(options: { target: "draft-2020-12" }): object }} [jsonSchema]
 * @property {{ readonly output: Output }} [types]
 */

/** @typedef {{ readonly message: string, readonly path?: readonly (PropertyKey | { readonly key: PropertyKey })[] }} Issue */
/** @typedef {{ readonly value?: unknown, readonly issues?: readonly Issue[] }} Verdict */

/**
 * @template [Output=unknown]
 * @typedef {object} OutputOptions
 * @property {StandardSchema<Output> | object | null} [outputSchema] A Standard Schema, or a JSON Schema.
 * @property {object} [outputJsonSchema] What the model is given, for a Standard Schema that has no JSON form of its own.
 */

/** @param {unknown} schema @returns {StandardProps<unknown> | undefined} */
const standardOf = (schema) => /** @type {Partial<StandardSchema> | null | undefined} */ (schema)?.["~standard"];

/** The model writes what the schema reads, so that is the schema's input. @param {OutputOptions} options */
export function jsonSchemaOf({ outputSchema, outputJsonSchema }) {
  const standard = standardOf(outputSchema);
  if (outputJsonSchema || !standard) return outputJsonSchema ?? outputSchema ?? undefined;
  try {
    if (!standard.jsonSchema) throw new Error(`this ${standard.vendor} schema has no converter`);
    return standard.jsonSchema.input({ target: "draft-2020-12" });
  } catch (cause) {
    const message = `outputSchema has no JSON form, so pass one as outputJsonSchema: ${messageOf(cause)}`;
    throw new JangateError(message, { kind: "invalid_schema", cause });
  }
}

/**
 * Has a Standard Schema read the output, since JSON Schema cannot express its refinements and transforms.
 * @param {unknown} output
 * @param {OutputOptions} options
 * @returns {Promise<{ value?: unknown, error?: string }>}
 */
export async function parseOutput(output, { outputSchema }) {
  const { value, issues } = (await standardOf(outputSchema)?.validate(output)) ?? { value: output };
  return issues ? { error: `the model's answer does not satisfy outputSchema: ${issues.slice(0, 5).map(describe).join("; ")}` } : { value };
}

/** @param {TurnResult} result @param {OutputOptions} options @returns {Promise<TurnResult>} */
export async function withParsedOutput(result, options) {
  if (!("output" in result)) return result;
  const { output, ...rest } = result;
  const { value, error } = await parseOutput(output, options);
  return error ? { ...rest, stopReason: "error", kind: "invalid_output", error } : { ...rest, output: value };
}

/** @param {Issue} issue */
function describe({ message, path = [] }) {
  const keys = Array.from(path, (step) => String(typeof step === "object" ? step.key : step));
  return `${["output", ...keys].join("/")}: ${message}`;
}

/** @template Output @param {TurnResult<Output>} result @returns {Output} */
export function outputOf(result) {
  const { stopReason, kind, error, text } = result;
  if ("output" in result) return /** @type {Output} */ (result.output);
  if (kind === "invalid_output") throw new InvalidOutputError(error ?? kind, text);
  if (stopReason === "completed") throw new JangateError("the turn had no outputSchema", { kind: "no_output" });
  throw new JangateError(error ?? "the turn was interrupted", { kind: kind ?? stopReason });
}

import { jsonSchemaOf } from "./output.js";
import { declare } from "./tools.js";

/** @import { RunOptions } from "./options.js" */
/** @import { Content } from "./wire.js" */

/** The body of `POST /v1/runs`. The gateway refuses a key that it does not know. @param {Content} input @param {RunOptions} options */
export function runBody(input, { tools, onPermission, outputSchema, outputJsonSchema, approve, ...options }) {
  return {
    ...options,
    input,
    // Otherwise the gateway would settle each prompt before the handler saw it.
    approve: approve ?? (onPermission ? "ask" : undefined),
    tools: tools && declare(tools),
    outputSchema: jsonSchemaOf({ outputSchema, outputJsonSchema }),
  };
}

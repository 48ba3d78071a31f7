// What the tests of waiting chats share.
import { BUILTINS } from "./ai-sdk-chat.mjs";
import { eventually } from "./support.mjs";

export const CONFIG = `${BUILTINS}\nprofiles.default.frontend_tools = [{ name = "pay", needs_approval = true }]`;
export const PARKING = `${CONFIG}\nruns.park_after = "50ms"`;
/** Its result has a line for each time that it has run. */
export const COUNT = ["shell", { command: "echo ran >> count; cat count" }];
export const [LOCATE, PAY] = [["host__locate", {}], ["host__pay", {}]];
export const ALLOW = { approved: true };

/** @type {(gateway: import("./asking-pages.mjs").Gateway) => Promise<void>} */
export const parked = (gateway) => eventually(async () => (await gateway.leases()) === 0 && (await gateway.run()).status === "waiting");

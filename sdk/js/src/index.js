export { actAs } from "./act-as.js";
export { ApiKeys } from "./api-keys.js";
export { Client, connect } from "./client.js";
export { Download } from "./download.js";
export { InvalidOutputError, JangateError, RunCancelledError, RunFailedError, ToolError } from "./errors.js";
export { Files } from "./files.js";
export { RunStream } from "./run-stream.js";
export { Run } from "./run.js";
export { Runs } from "./runs.js";
export { Session } from "./session.js";
export { serveTools, ToolHost } from "./tool-host.js";
export { Turn } from "./turn.js";

/** @typedef {import("./act-as.js").ActAsOptions} ActAsOptions */
/** @typedef {import("./options.js").ConnectOptions} ConnectOptions */
/** @typedef {import("./options.js").Denial} Denial */
/** @typedef {import("./options.js").FileData} FileData */
/** @typedef {import("./options.js").Handlers} Handlers */
/** @typedef {import("./options.js").PermissionHandler} PermissionHandler */
/** @typedef {import("./options.js").Progress} Progress */
/** @typedef {import("./options.js").RunAnswer} RunAnswer */
/** @template [Output=unknown] @typedef {import("./options.js").RunOptions<Output>} RunOptions */
/** @typedef {import("./options.js").RunsOptions} RunsOptions */
/** @typedef {import("./options.js").SessionOptions} SessionOptions */
/** @typedef {import("./options.js").Status} Status */
/** @typedef {import("./options.js").ToolContext} ToolContext */
/** @typedef {import("./options.js").Tools} Tools */
/** @template [Output=unknown] @typedef {import("./options.js").TurnOptions<Output>} TurnOptions */
/** @typedef {import("./run.js").RunResult} RunResult */
/** @typedef {import("./tool-host.js").ToolHostOptions} ToolHostOptions */
/** @template [Output=unknown] @typedef {import("./turn.js").TurnResult<Output>} TurnResult */
/** @typedef {import("./wire.js").ApiKey} ApiKey */
/** @typedef {import("./wire.js").CallStatus} CallStatus */
/** @typedef {import("./wire.js").Caller} Caller */
/** @typedef {import("./wire.js").Content} Content */
/** @typedef {import("./wire.js").Decision} Decision */
/** @typedef {import("./wire.js").EarlierCall} EarlierCall */
/** @typedef {import("./wire.js").Event} TurnEvent */
/** @typedef {import("./wire.js").FailureKind} FailureKind */
/** @typedef {import("./wire.js").FileEntry} FileEntry */
/** @typedef {import("./wire.js").HistoryChange} HistoryChange */
/** @typedef {import("./wire.js").Me} Me */
/** @typedef {import("./wire.js").Message} Message */
/** @typedef {import("./wire.js").NewApiKey} NewApiKey */
/** @typedef {import("./wire.js").Notice} Notice */
/** @typedef {import("./wire.js").Part} Part */
/** @typedef {import("./wire.js").PermissionRequest} PermissionRequest */
/** @typedef {import("./wire.js").PlanEntry} PlanEntry */
/** @typedef {import("./wire.js").Run} RunState */
/** @typedef {import("./wire.js").RunRecord} RunRecord */
/** @typedef {import("./wire.js").RunStatus} RunStatus */
/** @typedef {import("./wire.js").Schedule} Schedule */
/** @typedef {import("./wire.js").SessionSettings} ModelSettings */
/** @typedef {import("./wire.js").SharedFile} SharedFile */
/** @typedef {import("./wire.js").ThreadMessage} ThreadMessage */
/** @typedef {import("./wire.js").ThreadSummary} ThreadSummary */
/** @typedef {import("./wire.js").TurnEnd} TurnEnd */
/** @typedef {import("./wire.js").Usage} Usage */

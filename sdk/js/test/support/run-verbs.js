// The scenarios' verbs for runs and schedules.

import assert from "node:assert/strict";

/** @typedef {Record<string, any>} Fields */

/**
 * @param {Fields} newest What a step acts on if it has no `of`.
 * @param {(options: Fields) => Fields} withHandlers
 * @returns {Record<string, (argument: any, options: Fields, target: any) => unknown>}
 */
export const runVerbs = (newest, withHandlers) => ({
  startRun: async (input, options, runs = newest.runs) => (newest.run = await runs.start(input, withHandlers(options))),
  getRun: async (id, options, runs = newest.runs) => (newest.run = await runs.get(id, withHandlers(options))),
  listRuns: (page, _, runs = newest.runs) => runs.list(page),
  allRuns: (filter, _, runs = newest.runs) => Array.fromAsync(runs.all(filter)),
  inbox: (filter, _, runs = newest.runs) => Array.fromAsync(runs.inbox(filter)),

  refresh: (_, __, run = newest.run) => run.refresh(),
  wait: (seconds, _, run = newest.run) => run.wait({ timeout: seconds === null ? undefined : seconds * 1000 }),
  runResult: (_, __, run = newest.run) => run.result(),
  runOutput: (_, __, run = newest.run) => run.output(),
  answer: (requestId, answer, run = newest.run) => run.answer(requestId, answer.decision && !answer.reason ? answer.decision : answer),
  steerRun: (text, _, run = newest.run) => run.steer(text),
  cancel: (_, __, run = newest.run) => run.cancel(),
  follow: (_, __, run = newest.run) => (newest.stream = run.follow()),

  records: async (type, _, stream = newest.stream) => (await Array.fromAsync(stream)).filter((record) => !type || record.type === type),
  async readUntil(type, _, stream = newest.stream) {
    for await (const record of stream) if (record.type === type) return record;
    assert.fail(`the run had no ${type}`);
  },
  text: (_, __, stream = newest.stream) => stream.text,

  createSchedule: (cron, { input, ...options }, runs = newest.runs) => runs.schedules.create(cron, input, withHandlers(options)),
  getSchedule: (id, _, runs = newest.runs) => runs.schedules.get(id),
  listSchedules: (page, _, runs = newest.runs) => runs.schedules.list(page),
  pauseSchedule: (id, _, runs = newest.runs) => runs.schedules.pause(id),
  resumeSchedule: (id, _, runs = newest.runs) => runs.schedules.resume(id),
  deleteSchedule: (id, _, runs = newest.runs) => runs.schedules.delete(id),
});

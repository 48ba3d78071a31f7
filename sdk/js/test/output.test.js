import assert from "node:assert/strict";
import { test } from "node:test";
import { InvalidOutputError } from "jangate";
import { z } from "zod";
import * as mini from "zod/mini";
import { setUp } from "./support/app.js";

test("a Zod schema is sent as JSON Schema, and then reads the output", async (t) => {
  const { client, seen } = await setUp(t);
  const session = await client.session();
  const outputSchema = z.object({ born: z.iso.date().transform((day) => new Date(day)), legs: z.int().default(4) });
  const turn = session.send('{"born": "2020-02-03"}', { outputSchema });
  assert.deepEqual(await turn.output, { born: new Date("2020-02-03"), legs: 4 });
  assert.equal((await turn.result).output, await turn.output);
  assert.deepEqual(seen.sent("turn/start")[0].params.outputSchema.required, ["born"]);
  await assert.rejects(session.send("{}", { outputSchema }).output, InvalidOutputError);
});

test("a refinement that JSON Schema cannot express still fails the turn", async (t) => {
  const session = await (await setUp(t)).client.session();
  const outputSchema = z.object({ n: z.number().refine(async (n) => n % 2 === 0, "must be even") });
  const turn = session.send('{"n": 1}', { outputSchema });
  await assert.rejects(turn.output, { name: "InvalidOutputError", message: /output\/n: must be even/, text: '{"n": 1}' });
  const result = await turn.result;
  assert.deepEqual([result.stopReason, result.kind, "output" in result], ["error", "invalid_output", false]);
});

test("a Standard Schema with no JSON form needs one beside it", async (t) => {
  const { client, seen } = await setUp(t);
  const session = await client.session();
  const doubling = { "~standard": { version: 1, vendor: "own", validate: (n) => ({ value: 2 * n }) } };
  for (const outputSchema of [doubling, z.date()]) {
    await assert.rejects(session.send("21", { outputSchema }).result, { kind: "invalid_schema", message: /outputJsonSchema/ });
  }
  assert.equal(seen.sent("turn/start").length, 0);
  assert.equal(await session.send("21", { outputSchema: doubling, outputJsonSchema: { type: "number" } }).output, 42);
  const outputSchema = mini.number();
  assert.equal(await session.send("21", { outputSchema, outputJsonSchema: mini.toJSONSchema(outputSchema) }).output, 21);
});

import assert from "node:assert/strict";
import { readdirSync, readFileSync } from "node:fs";
import { test } from "node:test";
import { parse } from "yaml";
import { matches } from "./support/patterns.js";
import { play } from "./support/scenario.js";

for (const file of readdirSync("scenarios").filter((name) => name.endsWith(".yaml"))) {
  for (const [name, scenario] of Object.entries(parse(readFileSync(`scenarios/${file}`, "utf8")))) {
    for (const [index, values] of (scenario.each ?? [{}]).entries()) {
      test(scenario.each ? `${name} (${index})` : name, { timeout: 60_000 }, (t) => play(t, scenario, values));
    }
  }
}

test("patterns refuse what they should", () => {
  const mismatches = JSON.parse(readFileSync("scenarios/mismatches.json", "utf8"));
  for (const [value, pattern] of mismatches) assert.ok(!matches(value, pattern), JSON.stringify(pattern));
});

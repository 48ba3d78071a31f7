// Prints src/wire.ts, from the gateway's schemas. `npm run generate` saves it.
import { readFileSync } from "node:fs";

const load = (name) => JSON.parse(readFileSync(new URL(`../../../protocol/${name}`, import.meta.url), "utf8"));
const rpc = load("rpc-schema.json");
const http = load("openapi.json").components.schemas;

const union = (types) => [...new Set(types)].join(" | ");
const grouped = (type) => (/ [|&] /.test(type) ? `(${type})` : type);

function objectType({ properties = {}, required = [], additionalProperties }) {
  const fields = Object.entries(properties).map(
    ([name, schema]) => `${name}${required.includes(name) ? "" : "?"}: ${typeOf(schema)}`,
  );
  if (additionalProperties === true) fields.push("[key: string]: unknown");
  return fields.length > 0 ? `{ ${fields.join("; ")} }` : "Record<string, never>";
}

function namedType(name, schema) {
  if (name === "object") return objectType(schema);
  if (name === "array") return `${grouped(typeOf(schema.items))}[]`;
  return name === "integer" ? "number" : name;
}

function typeOf(schema) {
  if (schema.$ref) {
    const name = schema.$ref.split("/").at(-1);
    return schema.properties ? `${objectType(schema)} & ${name}` : name;
  }
  if (schema.const !== undefined) return JSON.stringify(schema.const);
  if (schema.enum) return union(schema.enum.map((value) => JSON.stringify(value)));
  const choices = schema.oneOf ?? schema.anyOf;
  if (choices) return union(choices.map(typeOf));
  return schema.type ? union([schema.type].flat().map((name) => namedType(name, schema))) : "unknown";
}

function declaration([name, schema]) {
  const hasObjectChoices = schema.oneOf?.some((choice) => choice.type === "object");
  const body = hasObjectChoices ? schema.oneOf.map((choice) => `\n  | ${typeOf(choice)}`).join("") : ` ${typeOf(schema)}`;
  return `export type ${name} =${body};`;
}

function table(name, schemas) {
  const rows = Object.entries(schemas).map(([method, schema]) => `  "${method}": ${typeOf(schema)};\n`);
  return `export interface ${name} {\n${rows.join("")}}`;
}

const identity = ["Me", "ProfileInfo", "UserLimits", "UserUsage"].map((name) => [name, http[name]]);
console.log("// Generated from protocol/rpc-schema.json and protocol/openapi.json by `npm run generate`.");
console.log([...Object.entries(rpc.$defs), ...identity].map(declaration).join("\n"));
console.log(table("Requests", rpc.requests));
console.log(table("Responses", rpc.responses));

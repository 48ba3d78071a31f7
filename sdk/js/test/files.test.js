import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { randomBytes } from "node:crypto";
import { createReadStream, openAsBlob } from "node:fs";
import { mkdtemp, rm, truncate, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";
import { promisify } from "node:util";
import { Runs } from "jangate";
import { setUp } from "./support/app.js";

const MIB = 2 ** 20;
const FILES = { JANGATE_PROFILES__DEFAULT__FILES: "true" };
const SHELL = { ...FILES, JANGATE_PROFILES__DEFAULT__BUILTINS: "true" };
const NAMES = ["Q3 report.csv", "résumé.txt", "re\u0301sume\u0301.txt", "売上 表.xlsx", "تقرير.pdf", "📈.png", "50% #1?a=b&c+d;'.txt", 'a"b\\c', "%2e%2e", "..."];
const CHART = `/call shell ${JSON.stringify({ command: `awk -F, '{ print $1 ": " $2 }' 'ventes été.csv' >'売上 chart.txt'` })}`;
const SHARE = '/call share_file {"path": "売上 chart.txt"}';

/** @param {import("node:test").TestContext} t @param {Record<string, string>} [settings] */
async function start(t, settings = FILES) {
  const app = await setUp(t, { settings });
  return { ...app, files: app.client.files };
}

/** @param {import("node:test").TestContext} t */
async function localPath(t) {
  const folder = await mkdtemp(join(tmpdir(), "jangate-files-"));
  t.after(() => rm(folder, { recursive: true }));
  return join(folder, "file");
}

/** @param {import("jangate").Files} files @param {string} path @param {object} [options] */
const textOf = async (files, path, options) => (await files.get(path, options)).text();

/** @param {unknown[]} items */
async function* streamOf(...items) {
  yield* items;
}

test("names with spaces, accents and other scripts survive, and are listed in pages", async (t) => {
  const { files } = await start(t);
  for (const name of NAMES) {
    const { path, kind, size } = await files.put(`mes données/${name}`, name);
    assert.deepEqual([path, kind, size], [`mes données/${name}`, "file", Buffer.byteLength(name)]);
    const download = await files.get(path);
    assert.deepEqual([download.name, download.size, await download.text()], [name, size, name]);
  }
  assert.equal((await files.list("mes données", { limit: 3 })).files.length, 3);
  const listed = await Array.fromAsync(files.all("mes données", { limit: 3 }), ({ path }) => path);
  assert.deepEqual(listed.sort(), NAMES.map((name) => `mes données/${name}`).sort());

  await files.delete(`mes données/${NAMES[3]}`);
  await assert.rejects(files.get(`mes données/${NAMES[3]}`), { name: "JangateError", code: 404, kind: "unknown_file" });
  await assert.rejects(files.delete("mes données"), { kind: "file_conflict" });
  await files.delete("mes données", { recursive: true });
  await assert.rejects(files.list("mes données"), { kind: "unknown_file" });
});

test("every form of data arrives whole, with progress both ways", async (t) => {
  const { files } = await start(t);
  const [bytes, local] = [randomBytes(MIB + 1), await localPath(t)];
  await writeFile(local, bytes);
  const padded = Buffer.concat([Buffer.from("x"), bytes]);
  const forms = [[bytes], [padded.subarray(1)], [new Uint8Array(bytes).buffer], [await openAsBlob(local)]];
  forms.push([createReadStream(local), bytes.length], [new Blob([bytes]).stream(), undefined, null], [streamOf(bytes), undefined, null]);
  for (const [index, [data, size, total = bytes.length]] of forms.entries()) {
    const [up, down] = [[], []];
    await files.put(`${index}`, data, { size, onProgress: (it) => up.push(it) });
    assert.ok(bytes.equals(await (await files.get(`${index}`, { onProgress: (it) => down.push(it) })).bytes()));
    assert.deepEqual([up.at(-1), down.at(-1)], [{ loaded: bytes.length, total }, { loaded: bytes.length, total: bytes.length }]);
    assert.ok(up.length > 2 && down.length > 2);
  }
  for (const nothing of ["", streamOf()]) assert.equal((await files.put("empty", nothing)).size, 0);
  assert.equal(await textOf(files, "empty"), "");
});

test("a range is read, and a project is chosen by cwd", async (t) => {
  const { files } = await start(t);
  await files.put("./digits", "0123456789", { cwd: "other" });
  const part = (range) => textOf(files, "digits", { cwd: "other", ...range });
  assert.deepEqual(await Promise.all([{ offset: 7 }, { length: 2 }, { offset: 3, length: 99 }, { offset: -2 }].map(part)), ["789", "01", "3456789", "89"]);
  await assert.rejects(part({ offset: 10 }), { code: 416 });
  await assert.rejects(part({ length: 0 }), { kind: "invalid_request" });
  await assert.rejects(files.get("digits"), { kind: "unknown_file" });
});

test("a refusal names its cause", async (t) => {
  const settings = { ...FILES, JANGATE_LIMITS__MAX_FILE: "1MiB", JANGATE_LIMITS__DISK: "1MiB", JANGATE_PROFILES__PLAIN__MODEL: "demo/echo" };
  const { gateway, token, open } = await start(t, settings);
  const { files } = new Runs({ url: gateway.url, token });
  for (const path of ["", ".", "/", "../me", "a/../../me", "/etc/passwd", "\ud83d"]) await assert.rejects(files.get(path), { kind: "invalid_request" }, path);
  await assert.rejects(files.put("a", { not: "data" }), { kind: "invalid_request" });
  await assert.rejects(files.put("a", streamOf(7)), { kind: "invalid_request" });
  for (const data of [new Uint8Array(16 * MIB), streamOf(new Uint8Array(16 * MIB))]) {
    await assert.rejects(files.put("a", data), { message: /limits\.(max_file|disk)/ });
  }
  await files.put("a", new Uint8Array(MIB * 0.75));
  await assert.rejects(files.put("b", new Uint8Array(MIB * 0.75)), { kind: "quota_exceeded", message: /limits\.disk/ });
  await assert.rejects(files.list("", { profile: "plain" }), { kind: "forbidden", message: /files/ });
  await assert.rejects((await open({ profile: "plain" })).client.files.list(), { kind: "forbidden" });
});

test("an upload that is aborted, fails, stalls or has the wrong size leaves the old file", async (t) => {
  const { gateway, token, files, client } = await start(t);
  const impatient = new Runs({ url: gateway.url, token, requestTimeout: 1000 }).files;
  await files.put("a", "old");
  const [stop, reason] = [new AbortController(), new Error("on purpose")];
  const onProgress = ({ loaded }) => loaded > MIB && stop.abort(reason);
  await assert.rejects(files.put("a", new Uint8Array(8 * MIB), { signal: stop.signal, onProgress }), reason);
  async function* startThen(end) {
    yield "new";
    await end();
  }
  await assert.rejects(files.put("a", startThen(() => Promise.reject(reason))), reason);
  await assert.rejects(impatient.put("a", startThen(() => new Promise(() => {}))), { kind: "timeout" });
  await assert.rejects(files.put("a", streamOf("new", "er"), { size: 3 }), { message: /more than its size/ });
  await assert.rejects(files.put("a", streamOf("new"), { size: 4 }), { message: /after 3 of its 4/ });
  await assert.rejects(files.put("a", startThen(() => client.close())), { kind: "closed" });
  assert.equal(await textOf(impatient, "a"), "old");
});

test("a stale token and a lost connection are made up for, but a stream is never sent twice", async (t) => {
  const { proxy, token } = await start(t);
  let isStale = true;
  const { files } = new Runs({ url: proxy.url, token: () => (isStale ? ((isStale = false), "stale") : token) });
  for (const data of ["text", streamOf("text")]) {
    isStale = true;
    assert.equal((await files.put("a", data)).size, 4);
  }
  proxy.dropsReply = true;
  assert.equal((await files.put("a", "again")).size, 5);
  async function* losingItsReply() {
    proxy.dropsReply = true;
    yield "stream";
  }
  await assert.rejects(files.put("a", losingItsReply()), { kind: "connection_lost" });
  isStale = true;
  assert.equal(await textOf(files, "a"), "stream");
});

test("a download goes on after lost connections, unless its file has changed or it is aborted", async (t) => {
  const { gateway, proxy, token, client } = await start(t);
  await client.close();
  const [direct, files] = [gateway, proxy].map(({ url }) => new Runs({ url, token }).files);
  const bytes = randomBytes(MIB);
  await direct.put("a", bytes);
  proxy.cutAfterBytes = 300_000;
  assert.ok(bytes.subarray(5, -5).equals(await (await files.get("a", { offset: 5, length: MIB - 10 })).bytes()));
  assert.ok(proxy.connections > 4);

  const outdated = await files.get("a");
  await direct.put("a", randomBytes(MIB));
  await assert.rejects(outdated.bytes(), { kind: "file_changed" });
  const stop = new AbortController();
  await assert.rejects(textOf(direct, "a", { signal: stop.signal, onProgress: () => stop.abort() }), { name: "AbortError" });
});

test("a large file is streamed both ways, and not held in memory", async (t) => {
  const { gateway, token } = await start(t, { ...FILES, JANGATE_LIMITS__MAX_FILE: "1GiB" });
  const [local, size] = [await localPath(t), 256 * MIB];
  await writeFile(local, "");
  await truncate(local, size);
  const program = `
    import { createReadStream, openAsBlob } from "node:fs";
    import { Runs } from "jangate";
    const [url, token, local] = process.argv.slice(1);
    const { files } = new Runs({ url, token });
    let [most, next, received] = [0, 0, 0];
    function onProgress({ loaded }) {
      if (Math.abs(loaded - next) < 2 ** 24) return;
      next = loaded;
      gc();
      most = Math.max(most, process.memoryUsage().arrayBuffers);
    }
    await files.put("a", await openAsBlob(local), { onProgress });
    await files.put("a", createReadStream(local), { onProgress });
    for await (const chunk of (await files.get("a", { onProgress })).body) received += chunk.length;
    console.log(JSON.stringify({ most, received }));`;
  const { stdout } = await promisify(execFile)(process.execPath, ["--expose-gc", "--input-type=module", "--eval", program, gateway.url, token, local]);
  const { most, received } = JSON.parse(stdout);
  assert.equal(received, size);
  assert.ok(most > 0 && most < size / 3, `it held ${most} bytes`);
});

test("a CSV is uploaded, a script is approved, and the chart that the agent shares is downloaded", async (t) => {
  const { client, files } = await start(t, SHELL);
  await files.put("ventes été.csv", "May,3\nJune,5\n");
  const asked = [];
  const session = await client.session({ builtins: true, onPermission: ({ tool_name }) => asked.push(tool_name) > 0 });
  assert.deepEqual((await session.send(CHART).result).files, []);
  const turn = session.send(SHARE);
  const events = (await Array.fromAsync(turn)).filter(({ type }) => type === "file");
  assert.deepEqual([asked, (await turn.result).files], [["shell"], events]);

  const [{ file_id, name, size }] = events;
  const download = await files.shared.download(file_id);
  assert.deepEqual([name, size, download.name, await download.text()], ["売上 chart.txt", 15, name, "May: 3\nJune: 5\n"]);
  assert.equal(await (await files.shared.download(file_id, { length: 3 })).text(), "May");
  await files.shared.delete(file_id);
  await assert.rejects(files.shared.download(file_id), { kind: "unknown_file" });
});

test("a run gives the files that it shared, with links that need no token", async (t) => {
  const { gateway, token } = await start(t, SHELL);
  const runs = new Runs({ url: gateway.url, token });
  await runs.files.put("ventes été.csv", "May,3\n");
  assert.deepEqual(await (await runs.start(CHART, { builtins: true, onPermission: () => true })).files(), []);
  const [file, ...others] = await (await runs.start(SHARE, { builtins: true })).files();
  assert.deepEqual([file.name, others], ["売上 chart.txt", []]);
  const link = await runs.files.shared.link(file.file_id);
  assert.ok(link.expiresAt > Date.now());
  for (const { url } of [file, link]) assert.equal(await (await fetch(url)).text(), "May: 3\n");
});

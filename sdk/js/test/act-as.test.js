import assert from "node:assert/strict";
import { test } from "node:test";
import { actAs, connect } from "jangate";
import { startGateway } from "./support/gateway.js";

test("a back end connects as a user, and is told why it cannot have more", async (t) => {
  const gateway = await startGateway(t, { JANGATE_AUTH__ACT_AS: "true" });
  const asking = { url: gateway.url, token: gateway.token("--scope", "act-as", "--scope", "gold"), subject: "grace" };
  const client = await connect({ url: gateway.url, token: () => actAs({ ...asking, scopes: ["gold"] }) });
  const { subject, scopes, actor } = await client.me().finally(() => client.close());
  assert.deepEqual([subject, scopes, actor.subject], ["grace", ["gold"], "ada"]);
  await assert.rejects(actAs({ ...asking, scopes: ["silver"] }), { kind: "forbidden", message: /silver/ });
  await assert.rejects(actAs({ ...asking, tenant: "acme" }), { kind: "forbidden", message: /tenant/ });
  await assert.rejects(actAs({ ...asking, subject: "" }), { code: 400, message: /subject/ });
});

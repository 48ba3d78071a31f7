// One streamed turn with a tool. Usage: JANGATE_TOKEN=$(jangate token --subject ada) node first-turn.mjs
import { connect } from "jangate";

const { JANGATE_URL: url = "http://127.0.0.1:8787", JANGATE_TOKEN: token = "" } = process.env;
const client = await connect({ url, token });
const session = await client.session({ tools: { clock: () => new Date().toISOString() } });
for await (const event of session.send("/call host__clock {}")) {
  if (event.type === "token") process.stdout.write(event.text);
}
await client.close();

// A real OpenID provider on a free port. It prints its issuer.
import { once } from "node:events";
import { createServer } from "node:http";
import process from "node:process";
import Provider from "oidc-provider";

const server = createServer().listen(0, "127.0.0.1");
await once(server, "listening");
const issuer = `http://127.0.0.1:${server.address().port}`;
process.stdout.write(`${issuer}\n`);

const service = { client_id: "service", client_secret: "password", grant_types: ["client_credentials"] };
const provider = new Provider(issuer, {
  clients: [{ ...service, redirect_uris: [], response_types: [] }],
  features: {
    clientCredentials: { enabled: true },
    resourceIndicators: { enabled: true, getResourceServerInfo: () => ({ scope: "chat", accessTokenFormat: "jwt" }) },
  },
});
server.on("request", provider.callback());

import { EventEmitter, once } from "node:events";
import { connect, createServer } from "node:net";

/** A TCP proxy that loses connections on demand. It serves the gateway under the path /agent. */
export async function startProxy(t, gateway) {
  const pairs = new Set();
  const proxy = Object.assign(new EventEmitter(), {
    target: gateway,
    /** While set, new connections get a 503, and the event `refused` is emitted. */
    isDown: false,
    connections: 0,
    /** Each new connection is cut once it has brought the client this much. */
    cutAfterBytes: Infinity,
    /** The next reply, on whichever connection, is lost with that connection. */
    dropsReply: false,
    cut: () => pairs.forEach((pair) => pair.destroy()),
    /** Open connections silently lose what is sent "up" to the gateway or "down" from it. */
    mute: (...directions) => pairs.forEach((pair) => directions.forEach((it) => pair.muted.add(it))),
  });

  const server = createServer({ noDelay: true }, (client) => {
    client.on("error", () => {});
    if (proxy.isDown) {
      client.once("data", () => client.end("HTTP/1.1 503 Unavailable\r\nconnection: close\r\n\r\n", () => proxy.emit("refused")));
      return;
    }
    const upstream = connect({ host: "127.0.0.1", port: new URL(proxy.target.url).port, noDelay: true });
    const pair = { muted: new Set(), destroy: () => [client, upstream].forEach((socket) => socket.destroy()) };
    pairs.add(pair);
    proxy.connections++;
    let bytesLeft = proxy.cutAfterBytes;
    client.on("data", (bytes) => {
      if (pair.muted.has("up")) return proxy.emit("lost up");
      // A request without the prefix is sent astray, so that a client which drops it is noticed.
      const text = bytes.toString("latin1").replace(/^(GET|POST|PUT|PATCH|DELETE) (\/agent)?\/v1/, (_, verb, prefix) => `${verb} ${prefix ? "/v1" : "/astray"}`);
      upstream.write(text, "latin1");
    });
    upstream.on("data", (bytes) => {
      if (pair.muted.has("down")) return proxy.emit("lost down");
      if (proxy.dropsReply) return (proxy.dropsReply = false), pair.destroy();
      client.write(bytes.subarray(0, bytesLeft));
      if ((bytesLeft -= bytes.length) <= 0) upstream.destroy();
    });
    upstream.on("error", () => {}).on("close", () => client.end());
    client.on("close", () => (pairs.delete(pair), upstream.destroy()));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => (server.close(), proxy.cut()));
  return Object.assign(proxy, { url: `http://127.0.0.1:${server.address().port}/agent/` });
}

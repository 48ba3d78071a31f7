import { Harness } from "../../../tests/harness/drivers/harness.mjs";

export const textOf = ({ content }) => (typeof content === "string" ? content : (content ?? []).map((part) => part.text ?? "").join(""));

/** @param {import("../../../tests/harness/drivers/harness.mjs").Request} request */
function replyTo(request) {
  let calls = 0;
  return {
    request: request.body,
    closed: request.closed,
    say: (text) => request.text(text),
    think: (text) => request.think(text),
    call: (name, args) => request.toolCall(`call-${calls++}`, name, args),
    end(text, reason = calls ? "tool_calls" : "stop") {
      if (text) request.text(text);
      request.finish(reason, { input: 1200, output: 34 });
    },
    fail: (status, message) => request.refuse(status, JSON.stringify({ error: { message } }), "application/json"),
  };
}

/** The scripted provider, whose requests a test picks by their text, since a file's tests share it. */
export async function startProvider() {
  const [unclaimed, waiting] = [[], []];
  const match = () => {
    for (const waiter of [...waiting]) {
      const index = unclaimed.findIndex((reply) => textOf(reply.request.messages.at(-1)).includes(waiter.text));
      if (index < 0) continue;
      waiting.splice(waiting.indexOf(waiter), 1);
      waiter.resolve(unclaimed.splice(index, 1)[0]);
    }
  };
  const harness = await Harness.start();
  const collect = (request) => {
    unclaimed.push(replyTo(request));
    match();
    harness.nextRequest().then(collect);
  };
  harness.nextRequest().then(collect);
  return {
    url: harness.providerUrl,
    /** The reply to the next request whose last message holds `text`. */
    asked: (text) =>
      new Promise((resolve, reject) => {
        waiting.push({ text, resolve });
        setTimeout(() => reject(new Error(`the provider was not asked "${text}"`)), 20_000).unref();
        match();
      }),
    stop: () => harness.close(),
  };
}

import { Harness } from "../../../tests/harness/drivers/harness.mjs";

/** Runs `jangate serve` in a home of its own. `link` signs in to the console once. @param {string} config */
export async function startGateway(config) {
  const harness = await Harness.start();
  const defaults = 'limits.turns_per_minute = 0\nserver.drain_timeout = "2s"\n';
  let gateway = await harness.startGateway({ config: defaults + config }).catch(async (error) => {
    await harness.close();
    throw error;
  });
  return {
    link: gateway.run("console"),
    url: `${gateway.url}/`,
    token: gateway.token,
    /** @param {import("node:test").TestContext} test */
    showLogOnFailure: (test) => harness.showLogOnFailure(test),
    restart: async () => void (gateway = await gateway.restart("SIGTERM")),
    stop: () => gateway.stop().then(() => harness.close()),
  };
}

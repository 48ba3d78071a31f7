import { startHarness } from "./harness.mjs";

/**
 * Starts the real gateway, until the test ends. `another()` starts one more on the same data.
 * @param {import("node:test").TestContext} t
 * @param {Record<string, string>} settings Its environment variables.
 */
export async function startGateway(t, settings = {}) {
  const harness = await startHarness(t);
  const env = { JANGATE_POOL__WARM: "0", JANGATE_SERVER__DRAIN_TIMEOUT: "20s", ...settings };

  /** @param {string} [home] */
  async function start(home) {
    const gateway = await harness.startGateway({ env, home });
    /** @param {string[]} flags */
    const token = (...flags) => gateway.token("ada", ...flags);
    return { url: gateway.url, token, stop: gateway.stop, another: () => start(gateway.home) };
  }
  return start();
}

import { startHarness } from "./harness.mjs";

/**
 * Starts the real gateway, until the test ends. `another()` starts one more on the same data.
 * @param {import("node:test").TestContext} t
 * @param {Record<string, string>} settings Its environment variables.
 * @param {{ scripted?: boolean }} [options] The test plays the model, through `nextRequest`.
 */
export async function startGateway(t, settings = {}, { scripted } = {}) {
  const harness = await startHarness(t);
  const model = scripted && { JANGATE_PROVIDERS__P__BASE_URL: harness.providerUrl, JANGATE_PROFILES__DEFAULT__MODEL: "p/m" };
  const env = { JANGATE_POOL__WARM: "0", JANGATE_SERVER__DRAIN_TIMEOUT: "20s", ...model, ...settings };

  /** @param {string} [home] */
  async function start(home) {
    const gateway = await harness.startGateway({ env, home });
    /** @param {string[]} flags */
    const token = (...flags) => gateway.token("ada", ...flags);
    return { url: gateway.url, token, stop: gateway.stop, nextRequest: () => harness.nextRequest(), another: () => start(gateway.home) };
  }
  return start();
}

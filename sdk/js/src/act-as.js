import { Gateway } from "./gateway.js";

/** @import { GatewayOptions } from "./options.js" */

/**
 * `token` is the back end's own, with the scope `act-as`.
 * @typedef {Pick<GatewayOptions, "url" | "token" | "connectTimeout"> & { subject: string, tenant?: string, scopes?: string[] }} ActAsOptions
 */

/** Gets a short-lived token for another user of the caller's issuer. @param {ActAsOptions} options @returns {Promise<string>} */
export async function actAs({ subject, tenant, scopes, ...options }) {
  const { token } = await new Gateway(options).post("/v1/tokens", { subject, tenant, scopes });
  return token;
}

import js from "@eslint/js";
import globals from "globals";

const sdk = "sdk/js/src/**";
const page = "console/src/**";

export default [
  { ignores: ["target", "dist", "sdk/js/types"] },
  js.configs.recommended,
  { ignores: [sdk, page], languageOptions: { globals: globals.nodeBuiltin } },
  { files: [sdk], languageOptions: { globals: globals["shared-node-browser"] } },
  // The console's tests hold functions that run in the page.
  { files: [page, "console/test/**"], languageOptions: { globals: globals.browser } },
];

import js from "@eslint/js";
import globals from "globals";

const sdk = "sdk/js/src/**";
const page = "console/src/**";

export default [
  { ignores: ["target", "dist", "sdk/js/types"] },
  js.configs.recommended,
  { ignores: [sdk, page], languageOptions: { globals: globals.nodeBuiltin } },
  { files: [sdk], languageOptions: { globals: globals["shared-node-browser"] } },
  {
    files: ["examples/**/*.jsx"],
    languageOptions: { globals: globals.browser, parserOptions: { ecmaFeatures: { jsx: true } } },
    // This rule does not count a component's use in JSX.
    rules: { "no-unused-vars": ["error", { varsIgnorePattern: "^[A-Z]" }] },
  },
  // The console's tests hold functions that run in the page.
  { files: [page, "console/test/**"], languageOptions: { globals: globals.browser } },
];

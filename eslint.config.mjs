import js from "@eslint/js";

export default [{ ignores: ["target", "dist"] }, js.configs.recommended];

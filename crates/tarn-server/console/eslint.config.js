import { createRequire } from "node:module";

// The tools are installed outside the checkout, where NODE_PATH finds them for `require` alone.
const require = createRequire(import.meta.url);

export default [
  require("@eslint/js").configs.recommended,
  { languageOptions: { globals: require("globals").browser } },
];

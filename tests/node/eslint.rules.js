import js from "@eslint/js";

const PROJECTION_API = ["fromAll", "fromCategory", "fromStream", "fromStreams", "emit", "linkTo"];

export default [
  { ignores: ["target/", "**/node_modules/"] },
  js.configs.recommended,
  { files: ["**/*.aggregate.js"], languageOptions: { globals: { reject: "readonly" } } },
  {
    files: ["**/*.projection.js"],
    languageOptions: { sourceType: "script", globals: Object.fromEntries(PROJECTION_API.map((name) => [name, "readonly"])) },
  },
];

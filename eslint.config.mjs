// The rules are where ESLint is installed. This file is at the top so that they cover every folder.
export { default } from "./tests/node/eslint.rules.js";

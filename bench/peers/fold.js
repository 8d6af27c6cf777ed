// Runs a projection's handlers in Node, with its states in memory.

import { readFileSync } from "node:fs";

import { follow, script } from "./log.js";

let handlers;
const chain = { foreachStream: () => chain, when: (given) => (handlers = given) };
new Function("fromCategory", readFileSync(script, "utf8"))(() => chain);

const states = new Map();
await follow(
  (event) => {
    let state = states.get(event.streamId);
    if (!state) states.set(event.streamId, (state = handlers.$init()));
    handlers.$any(state, { eventType: event.type, data: event.data });
  },
  () => [...states].map(([partition, result]) => ({ partition, result })),
);

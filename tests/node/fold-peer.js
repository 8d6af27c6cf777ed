// The benchmark's peer: runs a projection's handlers in Node, over the official client. It is here for that package.
// Usage: node fold-peer.js PORT SCRIPT EVENTS category|all|read

import { readFileSync } from "node:fs";
import { performance } from "node:perf_hooks";
import process from "node:process";

import * as kurrent from "@kurrent/kurrentdb-client";

const [port, file, count, source] = process.argv.slice(2);
let handlers;
const chain = { foreachStream: () => chain, when: (given) => (handlers = given) };
new Function("fromCategory", readFileSync(file, "utf8"))(() => chain);

const client = kurrent.KurrentDBClient.connectionString(`kurrentdb://127.0.0.1:${port}?tls=false`);
await client.getStreamMetadata("connects");
const started = performance.now();
const filter = kurrent.streamNameFilter({ prefixes: ["order-"] });
const events = {
  category: () => client.subscribeToStream("$ce-order", { fromRevision: kurrent.START, resolveLinkTos: true }),
  all: () => client.subscribeToAll({ fromPosition: kurrent.START, filter }),
  read: () => client.readAll({ fromPosition: kurrent.START, maxCount: Number(count) + 1 }),
}[source]();

const states = new Map();
let left = Number(count);
for await (const { event } of events) {
  if (!event.streamId.startsWith("order-")) continue;
  let state = states.get(event.streamId);
  if (!state) states.set(event.streamId, (state = handlers.$init()));
  handlers.$any(state, { eventType: event.type, data: event.data });
  if (--left === 0) break;
}
const seconds = (performance.now() - started) / 1000;
const lines = [...states].map(([partition, result]) => JSON.stringify({ partition, result }));
process.stdout.write(`${seconds}\n${lines.join("\n")}\n`, () => process.exit());

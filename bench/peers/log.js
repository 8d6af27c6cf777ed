// What the peers in Node share: the official client's events, the clock, and the form of their answer.
// Usage: node PEER.js PORT SCRIPT EVENTS category|all|read

import { performance } from "node:perf_hooks";
import process from "node:process";

import * as kurrent from "@kurrent/kurrentdb-client";

const [port, file, count, source] = process.argv.slice(2);
export const script = file;

/**
 * Gives `handle` each order's event, and prints the time that took and then each of `finish()`.
 * @param {(event: import("@kurrent/kurrentdb-client").RecordedEvent, left: number) => void} handle
 * @param {() => unknown[]} finish
 */
export async function follow(handle, finish) {
  const client = kurrent.KurrentDBClient.connectionString(`kurrentdb://127.0.0.1:${port}?tls=false`);
  await client.getStreamMetadata("connects");
  const started = performance.now();
  const filter = kurrent.streamNameFilter({ prefixes: ["order-"] });
  const events = {
    category: () => client.subscribeToStream("$ce-order", { fromRevision: kurrent.START, resolveLinkTos: true }),
    all: () => client.subscribeToAll({ fromPosition: kurrent.START, filter }),
    read: () => client.readAll({ fromPosition: kurrent.START, maxCount: Number(count) + 1 }),
  }[source]();

  let left = Number(count);
  for await (const { event } of events) {
    if (!event.streamId.startsWith("order-")) continue;
    handle(event, --left);
    if (left === 0) break;
  }
  const seconds = (performance.now() - started) / 1000;
  const lines = finish().map((line) => JSON.stringify(line));
  process.stdout.write(`${seconds}\n${lines.join("\n")}\n`, () => process.exit());
}

// Streams through the official KurrentDB client for Node.

import assert from "node:assert/strict";
import { once } from "node:events";
import { existsSync } from "node:fs";

import * as kurrent from "@kurrent/kurrentdb-client";

import { collect, event, here, withServer } from "./support.js";

const RECEIPT_LOG = here("../../../shared/data/process/receipt/log.csv");

withServer(
  "reads an imported log, appends with conflicts detected, and follows live",
  { skip: !existsSync(RECEIPT_LOG) && `needs ${RECEIPT_LOG}` },
  async (client, annals) => {
    const templates = ["--stream", "{case:concept:name}", "--type", "{concept:name}"];
    await annals(["import", RECEIPT_LOG, ...templates]);
    const all = await collect(client.readAll({ filter: kurrent.excludeSystemEvents() }));
    assert.deepEqual([all.length, new Set(all.map(({ event }) => event.streamId)).size], [8577, 1434]);
    const [first, ...rest] = await collect(client.readStream("case-10011"));
    assert.equal(first.event.data["org:resource"], "Resource21");

    const live = client.subscribeToStream("case-10011", { fromRevision: kurrent.END });
    await once(live, "confirmation");
    const streamState = BigInt(rest.length);
    const { position } = await client.appendToStream("case-10011", event("Reopened"), { streamState });
    await assert.rejects(client.appendToStream("case-10011", event("Stale"), { streamState }), {
      type: "wrong-expected-version",
      actualState: streamState + 1n,
    });
    const [received] = await once(live, "data");
    assert.deepEqual([received.event.type, received.event.position], ["Reopened", position]);
    await live.unsubscribe();
  },
);

withServer("has many appends in flight, and sends a large one in parts", {}, async (client) => {
  const large = Array.from({ length: 50 }, (_, n) => event("Large", { n, pad: "x".repeat(100_000) }));
  const small = Array.from({ length: 200 }, (_, n) => client.appendToStream(`small-${n}`, event("Small")));
  const [written] = await Promise.all([client.appendToStream("large", large, { batchAppendSize: 300_000 }), ...small]);
  assert.equal(written.nextExpectedRevision, 49n);
  const numbers = (await collect(client.readStream("large"))).map(({ event }) => event.data.n);
  assert.deepEqual(numbers, [...large.keys()]);
  assert.equal((await collect(client.readStream("$ce-small", { resolveLinkTos: true }))).length, 200);
});

withServer("gets the error types that it knows", {}, async (client) => {
  await assert.rejects(collect(client.readStream("a")), kurrent.StreamNotFoundError);
  await client.appendToStream("a", [event("One"), event("Two")]);
  await client.setStreamMetadata("a", { maxCount: 1 });
  assert.equal((await client.getStreamMetadata("a")).metadata.maxCount, 1);
  assert.equal((await collect(client.readStream("a"))).length, 1);

  const conflict = { type: "wrong-expected-version", expectedState: 7n, actualState: 1n };
  await assert.rejects(client.deleteStream("a", { expectedRevision: 7n }), conflict);
  await client.tombstoneStream("a");
  await assert.rejects(client.appendToStream("a", event("Late")), kurrent.StreamDeletedError);
  await assert.rejects(collect(client.readStream("a")), kurrent.StreamDeletedError);
  await assert.rejects(client.appendToStream("$ce-a", event("Stray")), /belongs to \$by_category/);
});

withServer("appends to several streams at once", {}, async (client) => {
  const write = (streamName, expectedState) => ({ streamName, expectedState, events: [event("T")] });
  await assert.rejects(client.multiStreamAppend([write("a", "any"), write("b", 3n)]), kurrent.WrongExpectedVersionError);
  assert.equal((await client.multiStreamAppend([write("a", "no_stream"), write("b", "any")])).position, 3n);

  const records = [{ streamName: "c", record: event("T") }];
  const check = (expectedState) => [{ type: "streamState", streamName: "a", expectedState }];
  await assert.rejects(client.appendRecords(records, check(5n)), kurrent.AppendConsistencyViolationError);
  assert.equal((await client.appendRecords(records, check(0n))).position, 4n);
});

withServer("learns the head through a filter that matches nothing", {}, async (client) => {
  await client.appendToStream("a", [event("One"), event("Two")]);
  const { commit } = await new Promise((resolve) => {
    const checkpointReached = (subscription, position) => subscription.unsubscribe().then(() => resolve(position));
    const filter = kurrent.eventTypeFilter({ prefixes: ["Nothing"], checkpointReached });
    client.subscribeToAll({ fromPosition: kurrent.START, filter }).resume();
  });
  assert.equal(commit, 3n);
});

// Persistent subscriptions, TLS and users through the official client for Node.

import assert from "node:assert/strict";
import { once } from "node:events";

import * as kurrent from "@kurrent/kurrentdb-client";

import { collect, event, withServer } from "./support.js";

const events = (count) => Array.from({ length: count }, () => event("Happened"));
const settings = (more) => kurrent.persistentSubscriptionToStreamSettingsFromDefaults({ startFrom: kurrent.START, ...more });
const next = async (iterator) => (await iterator.next()).value;

withServer("a group retries, parks, replays and reports", {}, async (client, annals) => {
  const { position } = await client.appendToStream("order-1", events(2));
  await client.createPersistentSubscriptionToStream("order-1", "g", settings({ maxRetryCount: 1 }));
  const group = client.subscribeToPersistentSubscriptionToStream("order-1", "g", { bufferSize: 1 });
  const [deliveries, seen] = [group[Symbol.asyncIterator](), []];
  for (const verdict of ["retry", "retry", "ack"]) {
    const resolved = await next(deliveries);
    seen.push(`${resolved.event.revision}/${resolved.retryCount}`);
    await (verdict === "ack" ? group.ack(resolved) : group.nack(verdict, "no such card", resolved));
  }
  assert.deepEqual(seen, ["0/0", "0/1", "1/0"]);
  await annals(["consumers", "wait", "group", "order-1::g", String(position.commit)]);
  const info = await client.getPersistentSubscriptionToStreamInfo("order-1", "g");
  assert.deepEqual([info.stats.parkedMessageCount, info.settings.startFrom, info.connections.length], [1n, kurrent.START, 1]);

  await client.replayParkedMessagesToStream("order-1", "g");
  assert.equal((await next(deliveries)).event.revision, 0n);
  await group.unsubscribe();
  await assert.rejects(client.createPersistentSubscriptionToStream("order-1", "g", settings()), kurrent.PersistentSubscriptionExistsError);
  await client.deletePersistentSubscriptionToStream("order-1", "g");
  await assert.rejects(client.listPersistentSubscriptionsToStream("order-1"), kurrent.PersistentSubscriptionDoesNotExistError);
});

withServer("links to deleted events are counted and do not jam the client", {}, async (client, annals) => {
  await client.appendToStream("x-gone", events(15));
  await client.appendToStream("x-live", events(15));
  await client.deleteStream("x-gone");
  await client.createPersistentSubscriptionToStream("$ce-x", "g", settings({ resolveLinkTos: true }));
  const group = client.subscribeToPersistentSubscriptionToStream("$ce-x", "g", { bufferSize: 10 });
  const deliveries = group[Symbol.asyncIterator]();
  for (let revision = 0n; revision < 15n; revision++) {
    const resolved = await next(deliveries);
    assert.deepEqual([resolved.event.streamId, resolved.event.revision, resolved.retryCount], ["x-live", revision, 0]);
    await group.ack(resolved);
  }
  await group.unsubscribe();
  const shown = JSON.parse(await annals(["group", "show", "$ce-x", "g"]));
  assert.deepEqual([shown.dead_links, shown.parked], [15, 0]);
});

withServer("a filtered group on $all works over TLS", { tls: true }, async (client) => {
  const all = kurrent.persistentSubscriptionToAllSettingsFromDefaults({ consumerStrategyName: kurrent.PINNED_BY_CORRELATION });
  await client.createPersistentSubscriptionToAll("g", all, { filter: kurrent.eventTypeFilter({ prefixes: ["Paid"] }) });
  await client.appendToStream("order-1", [event("Placed"), event("Paid")]);
  const group = client.subscribeToPersistentSubscriptionToAll("g");
  assert.equal((await next(group[Symbol.asyncIterator]())).event.type, "Paid");
  await group.unsubscribe();
  const [listed] = await client.listAllPersistentSubscriptions();
  assert.deepEqual([listed.settings.startFrom, listed.settings.consumerStrategyName], [kurrent.END, "PinnedByCorrelation"]);
});

withServer("a user has only their rights, and loses their subscription with them", { tls: true }, async (admin, annals, connect) => {
  await annals(["user", "create", "ola", "--role", "finance"], "ola-password");
  await admin.setStreamMetadata("pay-1", { acl: { readRoles: ["finance"], writeRoles: ["$admins"] } });
  await admin.appendToStream("pay-1", events(1));
  const ola = connect("ola", "ola-password");
  assert.equal((await collect(ola.readStream("pay-1"))).length, 1);
  await ola.appendToStream("notes", events(1));
  await assert.rejects(ola.appendToStream("pay-1", events(1)), kurrent.AccessDeniedError);
  await assert.rejects(collect(ola.readAll()), kurrent.AccessDeniedError);
  await assert.rejects(connect("ola", "wrong-password").appendToStream("notes", events(1)));

  const live = ola.subscribeToStream("pay-1", { fromRevision: kurrent.END });
  await once(live, "confirmation");
  const ended = assert.rejects(collect(live), kurrent.AccessDeniedError);
  await admin.setStreamMetadata("pay-1", { acl: { readRoles: ["hr"] } });
  await ended;
});

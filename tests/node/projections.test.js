// Projections through the official client for Node.

import assert from "node:assert/strict";

import { collect, event, withServer } from "./support.js";

const TOTALS = `
  fromStream("sales").partitionBy((e) => e.data.shop)
    .when({ $init: () => ({ total: 0 }), Sold(s, e) { s.total += e.data.price; linkTo("shop-" + e.partition, e); } })
    .transformBy((s) => ({ rounded: Math.round(s.total) }))`;

withServer("a projection folds, links, resets and is deleted", {}, async (client, annals) => {
  const sales = [1.5, 2.25].map((price) => event("Sold", { shop: "north", price }));
  const { position } = await client.appendToStream("sales", sales);
  await client.createProjection("totals", TOTALS, { emitEnabled: true, trackEmittedStreams: true });
  for (let run = 0; run < 2; run++) {
    await annals(["consumers", "wait", "projection", "totals", String(position.commit)]);
    assert.deepEqual(await client.getProjectionState("totals", { partition: "north" }), { total: 3.75 });
    assert.deepEqual(await client.getProjectionResult("totals", { partition: "north" }), { rounded: 4 });
    const linked = await collect(client.readStream("shop-north", { resolveLinkTos: true }));
    assert.deepEqual(linked.map((each) => each.event.id), sales.map((each) => each.id));
    await client.resetProjection("totals");
  }
  await annals(["consumers", "wait", "projection", "totals", String(position.commit)]);
  await assert.rejects(client.appendToStream("shop-north", event("Stray")), /belongs to projection totals/);

  await client.disableProjection("totals");
  assert.equal((await client.getProjectionStatus("totals")).status, "Stopped");
  await client.deleteProjection("totals", { deleteEmittedStreams: true });
  assert.equal((await client.listProjections()).filter(({ name }) => !name.startsWith("$")).length, 0);
});

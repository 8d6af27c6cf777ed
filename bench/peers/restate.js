// The measured saga as Restate handlers. `calls` changes three virtual objects, and `runs` only journals three results.

import { createServer } from "node:http2";
import process from "node:process";

import { createEndpointHandler, object, service } from "@restatedev/restate-sdk";

// The SDK uses this, and Node 20 lacks it.
Promise.withResolvers ??= () => {
  const parts = {};
  parts.promise = new Promise((resolve, reject) => Object.assign(parts, { resolve, reject }));
  return parts;
};

const counter = object({
  name: "counter",
  handlers: {
    add: async (context, amount) => context.set("total", ((await context.get("total")) ?? 0) + amount),
    total: async (context) => (await context.get("total")) ?? 0,
  },
});

const job = service({
  name: "job",
  handlers: {
    async calls(context, { counter: id, amount }) {
      for (const step of "abc") await context.objectClient(counter, `${step}${id}`).add(amount);
      return 3 * amount;
    },
    async runs(context, { amount }) {
      let total = 0;
      for (const step of "abc") total += await context.run(step, () => amount);
      return total;
    },
  },
});

createServer(createEndpointHandler({ services: [counter, job], logger() {} })).listen(Number(process.argv[2]), "127.0.0.1");

// The saga that is measured: three steps, one after another, each for an aggregate or each over a connection.
/** @type {(saga: Annals.Instance, step: string) => void} */
const send = (saga, step) => {
  const { counter, amount, connection } = saga.state;
  const to = connection ? { connection } : { aggregate: "counter", id: `${step}${counter}` };
  saga.send(step, { ...to, command: "Add", data: { amount } });
};

/** @type {Annals.Saga} */
export default {
  from: { categories: ["job"] },
  start: "now",
  key: (event) => event.stream,
  starts: ["Asked"],
  on: {
    Asked(saga, { data }) {
      saga.state = data;
      send(saga, "a");
    },
  },
  steps: {
    a: { done: (saga) => send(saga, "b") },
    b: { done: (saga) => send(saga, "c") },
    c: { done: (saga) => saga.complete() },
  },
};

// Takes an order through stock, payment and shipping. If any of them fails, what was done is undone.

/** @type {(saga: Annals.Instance, command: string, data?: object) => Annals.Command} */
const toOrder = ({ key }, command, data) => ({ aggregate: "order", id: key.slice("order-".length), command, data });
/** @type {(saga: Annals.Instance, command: string) => Annals.Command} */
const toStock = ({ key, state }, command) => ({ aggregate: "stock", id: state.product, command, data: { order: key, quantity: state.quantity } });
/** @type {(saga: Annals.Instance, command: string) => Annals.Command} */
const toAccount = ({ state }, command) => ({ aggregate: "account", id: state.account, command, data: { amount: state.total } });

/** @type {(saga: Annals.Instance, reason: string) => void} */
function giveUp(saga, reason) {
  saga.send("fail", toOrder(saga, "Fail", { reason }));
  saga.compensate();
}

/** @type {Annals.Saga} */
export default {
  from: { categories: ["order"] },
  start: "now",
  key: (event) => event.stream,
  starts: ["OrderPlaced"],
  on: {
    OrderPlaced(saga, { data }) {
      saga.state = data;
      saga.send("reserve", toStock(saga, "Reserve"));
      saga.timer("tooLate", "10m");
    },
    OrderCancelled: (saga) => saga.compensate(),
  },
  steps: {
    reserve: {
      done: (saga) => saga.send("pay", toAccount(saga, "Withdraw")),
      rejected: (saga, { reason }) => giveUp(saga, reason),
      undo: (saga) => toStock(saga, "Release"),
    },
    pay: {
      done: (saga) => saga.send("confirm", toOrder(saga, "Confirm")),
      // The customer has until `tooLate` to top up the account.
      rejected: (saga) => saga.timer("payAgain", "1m"),
      undo: (saga) => toAccount(saga, "Deposit"),
    },
    confirm: {
      done(saga) {
        saga.timer("tooLate", null);
        saga.send("ship", { connection: "shipping", command: "Ship", data: { order: saga.key, ...saga.state } });
      },
    },
    ship: {
      deadline: "1h",
      done(saga, reply) {
        saga.send("pick", toStock(saga, "Pick"));
        saga.send("shipped", toOrder(saga, "Ship", { parcel: reply?.parcel }));
        saga.complete();
      },
      rejected: (saga, { reason }) => giveUp(saga, reason),
    },
  },
  timers: {
    payAgain: (saga) => saga.send("pay", toAccount(saga, "Withdraw")),
    tooLate: (saga) => giveUp(saga, "it was not paid in time"),
  },
};

/** @type {(amount: number) => Annals.Act} */
const deposit = (amount) => ({ aggregate: "account", id: "7", command: "Deposit", data: { amount } });
/** @type {(changes?: object, id?: string) => Annals.Act} */
const place = (changes, id = "1") => ({
  aggregate: "order",
  id,
  command: "Place",
  data: { account: "7", product: "lamp", quantity: 2, total: 40, ...changes },
});
const lamps = { stream: "stock-lamp", type: "StockReceived", data: { quantity: 5 } };

/** @type {Annals.Tests} */
export default {
  "an account cannot be overdrawn": {
    given: deposit(5),
    when: { aggregate: "account", id: "7", command: "Withdraw", data: { amount: 6 } },
    then: { rejected: "insufficient funds", events: [] },
  },
  "a deposit can be reversed": {
    given: deposit(5),
    when: { aggregate: "account", id: "7", reverse: 0 },
    then: { events: [{ type: "Withdrew", data: { amount: 5 } }], views: [{ model: "balances", view: "total", rows: [{ total: 0 }] }] },
  },
  "a voucher counts for one order": {
    given: place({ voucher: "spring" }),
    when: place({ voucher: "spring" }, "2"),
    then: { rejected: "the voucher has been used" },
  },
  "a paid order is shipped": {
    given: [lamps, deposit(100)],
    when: [place(), { answer: "ship", data: { parcel: "p1" } }],
    then: {
      sent: [{ connection: "shipping", command: "Ship", data: { order: "order-1" } }],
      sagas: { checkout: { "order-1": { status: "completed" } } },
      states: { "account-7": { balance: 60 }, "stock-lamp": { available: 3 } },
      views: [{ model: "orders", view: "sales", rows: [{ product: "lamp", orders: 1, total: 40 }] }],
    },
  },
  "an order waits for its money": {
    given: [lamps, place()],
    when: [{ wait: "8m" }, deposit(40), { wait: "1m" }],
    then: { sent: [{ command: "Ship" }], states: { "order-1": { status: "confirmed" } } },
  },
  "after ten minutes, an unpaid order gives its stock back": {
    given: [lamps, place(), { wait: "9m59s" }],
    when: { wait: "1s" },
    then: {
      events: [
        { stream: "order-1", type: "OrderFailed", data: { reason: "it was not paid in time" } },
        { stream: "stock-lamp", type: "StockReleased" },
      ],
      sagas: { checkout: { "order-1": { status: "compensated" } } },
    },
  },
  "a cancelled order gives its stock back": {
    given: [lamps, place()],
    when: { aggregate: "order", id: "1", command: "Cancel" },
    then: { states: { "order-1": { status: "cancelled" }, "stock-lamp": { available: 5 } } },
  },
  "an order that cannot be shipped is refunded": {
    given: [lamps, deposit(100), place()],
    when: { refuse: "ship", reason: "too heavy" },
    then: {
      states: { "account-7": { balance: 100 }, "stock-lamp": { available: 5 } },
      views: [{ model: "orders", view: "of", params: { account: "7" }, rows: [{ status: "failed", reason: "too heavy" }] }],
    },
  },
  "nothing is refunded while the parcel may be on its way": {
    given: [lamps, deposit(100), place()],
    when: { wait: "1h" },
    then: { events: [], sagas: { checkout: { "order-1": { status: "failed" } } } },
  },
  "an order is shipped if the service turns out to have taken it": {
    given: [lamps, deposit(100), place(), { wait: "1h" }],
    when: { answer: "ship", data: { parcel: "p1" } },
    then: { states: { "order-1": { status: "shipped" }, "account-7": { balance: 60 } } },
  },
};

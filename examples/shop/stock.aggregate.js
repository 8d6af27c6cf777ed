// How many there are of one product, and which orders have some set aside.
/** @type {Annals.Aggregate<{ available: number, reserved: Record<string, number> }>} */
export default {
  initial: () => ({ available: 0, reserved: {} }),
  commands: {
    Receive: (_, { quantity }) =>
      Number.isSafeInteger(quantity) && quantity > 0 ? [{ type: "StockReceived", data: { quantity } }] : reject("give a quantity"),
    Reserve: (state, { order, quantity }) =>
      quantity <= state.available ? [{ type: "StockReserved", data: { order, quantity } }] : reject("out of stock"),
    Release: (state, { order }) =>
      order in state.reserved ? [{ type: "StockReleased", data: { order, quantity: state.reserved[order] } }] : [],
    Pick: (state, { order }) => (order in state.reserved ? [{ type: "StockPicked", data: { order } }] : []),
  },
  on: {
    StockReceived(state, { data }) {
      state.available += data.quantity;
    },
    StockReserved(state, { data }) {
      state.available -= data.quantity;
      state.reserved[data.order] = data.quantity;
    },
    StockReleased(state, { data }) {
      state.available += data.quantity;
      delete state.reserved[data.order];
    },
    StockPicked(state, { data }) {
      delete state.reserved[data.order];
    },
  },
};

// The aggregate that is measured. Its peer does the same in Rust.
/** @type {Annals.Aggregate} */
export default {
  initial: () => ({ events: 0, cents: 0, last: "" }),
  commands: { Add: (state, data) => (state.cents > 1e15 ? reject("it is too large") : [{ type: "ItemAdded", data }]) },
  on: {
    $any(state, { type, data }) {
      state.events += 1;
      state.last = type;
      for (const item of data.items) state.cents += Math.round(item.price * 100) * item.quantity;
    },
  },
};

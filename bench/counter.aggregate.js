// What each step of the measured saga changes.
/** @type {Annals.Aggregate} */
export default {
  initial: () => ({ total: 0 }),
  commands: { Add: (_, { amount }) => [{ type: "Added", data: { amount } }] },
  on: { Added: (state, { data }) => void (state.total += data.amount) },
};

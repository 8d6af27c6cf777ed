// An order, from placed to confirmed to shipped. Until it is confirmed, its customer can cancel it.
/** @type {Annals.Aggregate<{ status: string }>} */
export default {
  initial: () => ({ status: "new" }),
  commands: {
    Place(state, { account, product, quantity, total, voucher }, { read }) {
      if (state.status !== "new") reject("the order has been placed already");
      if (!account || !product || ![quantity, total].every((number) => Number.isSafeInteger(number) && number > 0)) {
        reject("an order needs an account, a product, a quantity and a total");
      }
      // This rule spans all orders. Of two that race for one voucher, the second is decided again, and sees the first.
      const tags = voucher ? [`voucher:${voucher}`] : [];
      if (voucher && read({ types: ["OrderPlaced"], tags }).length > 0) reject("the voucher has been used");
      return [{ type: "OrderPlaced", data: { account, product, quantity, total }, tags }];
    },
    Cancel: ({ status }) => (status === "placed" ? [{ type: "OrderCancelled" }] : reject(`the order is ${status}`)),
    Confirm: ({ status }) => (status === "placed" ? [{ type: "OrderConfirmed" }] : reject(`the order is ${status}`)),
    Ship: (_, { parcel }) => [{ type: "OrderShipped", data: { parcel } }],
    Fail: ({ status }, { reason }) => (["placed", "confirmed"].includes(status) ? [{ type: "OrderFailed", data: { reason } }] : []),
  },
  on: {
    $any(state, { type }) {
      state.status = type.slice("Order".length).toLowerCase();
    },
  },
};

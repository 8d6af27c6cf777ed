// Tells other teams how each order has ended, and nothing of how the shop works inside.
/** @type {Annals.Sink} */
export default {
  connection: "news",
  from: { categories: ["order"] },
  start: "now",
  on: {
    OrderShipped: (out, { data }) => out.send("SHOP.ORDER.SHIPPED", { parcel: data.parcel }),
    OrderFailed: (out, { data }) => out.send("SHOP.ORDER.FAILED", { reason: data.reason }),
  },
};

// The model that is measured, in Annals and in Node alike.
/** @type {Annals.Model} */
export default {
  from: { categories: ["order"] },
  schema: "create table orders (id text primary key, customer text, events integer, cents integer, last text)",
  on: {
    $any(db, { stream, type, data }) {
      let cents = 0;
      for (const item of data.items) cents += Math.round(item.price * 100) * item.quantity;
      db.run(
        `insert into orders values (:id, :customer, 1, :cents, :type) on conflict (id) do update
         set events = orders.events + 1, cents = orders.cents + excluded.cents, last = excluded.last`,
        { id: stream, customer: data.customer, cents, type },
      );
    },
  },
  views: {
    all: "select id, events, cents, last from orders",
    one: "select events from orders where id = :id",
  },
};

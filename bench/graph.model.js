// The same totals in a graph, which also links each order to its customer.
/** @type {Annals.Model} */
export default {
  from: { categories: ["order"] },
  into: "graph",
  schema: "CREATE INDEX ON :Order(id); CREATE INDEX ON :Customer(id)",
  on: {
    $any(db, { stream, revision, type, data }) {
      let cents = 0;
      for (const item of data.items) cents += Math.round(item.price * 100) * item.quantity;
      db.run(
        revision === 0
          ? "MERGE (c:Customer {id: $customer}) CREATE (c)-[:PLACED]->(:Order {id: $id, events: 1, cents: $cents, last: $type})"
          : "MATCH (o:Order {id: $id}) SET o.events = o.events + 1, o.cents = o.cents + $cents, o.last = $type",
        { id: stream, customer: data.customer, cents, type },
      );
    },
  },
  views: {
    all: "MATCH (o:Order) RETURN o.id AS id, o.events AS events, o.cents AS cents, o.last AS last",
    one: "MATCH (o:Order {id: $id}) RETURN o.events AS events",
    siblings: "MATCH (:Order {id: $id})<-[:PLACED]-(:Customer)-[:PLACED]->(o:Order) RETURN o.id AS id",
  },
};

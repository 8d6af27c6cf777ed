// Every order with how it stands, for lists and for search by product.
/** @type {Annals.Model} */
export default {
  from: { categories: ["order"] },
  schema: `create table orders (id text primary key, account text, product text, total integer, status text, reason text, placed text);
    create index orders_by_account on orders (account, placed)`,
  search: { orders: ["product"] },
  on: {
    OrderPlaced: (db, { stream: id, time, data: { account, product, total } }) =>
      db.run("insert into orders values (:id, :account, :product, :total, 'placed', null, :time)", { id, account, product, total, time }),
    $any: (db, { stream: id, type, data }) =>
      db.run("update orders set status = :status, reason = :reason where id = :id", {
        id,
        status: type.slice("Order".length).toLowerCase(),
        reason: data.reason ?? null,
      }),
    $deleted: (db, { stream: id }) => db.run("delete from orders where id = :id", { id }),
  },
  views: {
    of: "select id, product, total, status, reason from orders where account = :account order by placed desc, id",
    sales: "select product, count(*) as orders, sum(total) as total from orders where status = 'shipped' group by product order by total desc",
  },
};

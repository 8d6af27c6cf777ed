// What each account holds, which no single aggregate can list or add up.
/** @type {(db: Annals.Db, id: string, change: number) => void} */
const add = (db, id, change) =>
  db.run("insert into balances values (:id, :change) on conflict (id) do update set balance = balance + :change", { id, change });

/** @type {Annals.Model} */
export default {
  from: { categories: ["account"] },
  schema: "create table balances (id text primary key, balance integer not null)",
  on: {
    Deposited: (db, { stream, data }) => add(db, stream, data.amount),
    Withdrew: (db, { stream, data }) => add(db, stream, -data.amount),
    $deleted: (db, { stream: id }) => db.run("delete from balances where id = :id", { id }),
  },
  views: { total: "select count(*) as accounts, sum(balance) as total from balances" },
};

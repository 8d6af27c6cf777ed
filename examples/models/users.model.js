// A table of users, with a view and a search on their names.
/** @type {Annals.Model} */
export default {
  from: { categories: ["user"] },
  schema: "create table users (id text primary key, name text not null, since text not null)",
  search: { users: ["name"] },
  on: {
    UserCreated: (db, { stream, data, time }) =>
      db.run("insert into users values (:id, :name, :time)", { id: stream, name: data.name, time }),
    UserNameChanged: (db, { stream, data }) =>
      db.run("update users set name = :name where id = :id", { id: stream, name: data.name }),
    $deleted: (db, { stream }) => db.run("delete from users where id = :id", { id: stream }),
  },
  views: {
    named: "select id, since from users where name = :name order by id",
  },
};

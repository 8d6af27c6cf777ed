// Runs a model's handlers in Node on better-sqlite3, in a file in the working folder. It has Annals' settings, prepared
// statements, and 1,000 events and their checkpoint in each transaction.

import { readFileSync } from "node:fs";

import Database from "better-sqlite3";

import { follow, script } from "./log.js";

const model = (await import(`data:text/javascript,${encodeURIComponent(readFileSync(script, "utf8"))}`)).default;
const sqlite = new Database("model.db");
sqlite.exec(`pragma journal_mode = wal; pragma synchronous = normal; pragma cache_size = -32000; ${model.schema};
             create table checkpoint (id integer primary key, position integer); begin`);

const prepared = new Map();
const db = {
  run(text, params) {
    if (!prepared.has(text)) prepared.set(text, sqlite.prepare(text));
    prepared.get(text).run(params);
  },
};
await follow(
  (event, left) => {
    model.on.$any(db, { stream: event.streamId, type: event.type, data: event.data });
    if (left % 1000 !== 0) return;
    db.run("replace into checkpoint values (1, :position)", { position: event.position.commit });
    sqlite.exec("commit; begin");
  },
  () => sqlite.prepare(model.views.all).all(),
);

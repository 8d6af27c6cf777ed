// Which events led to which, as a graph. An event names its cause in `causation`.
/** @type {Annals.Model} */
export default {
  into: "graph",
  schema: "CREATE INDEX ON :Event(id)",
  on: {
    $any(db, { id, type, stream, causation }) {
      db.run("MERGE (e:Event {id: $id}) SET e.type = $type, e.stream = $stream", { id, type, stream });
      if (causation) {
        const link = "MATCH (e:Event {id: $id}) MERGE (cause:Event {id: $causation}) MERGE (cause)-[:CAUSED]->(e)";
        db.run(link, { id, causation });
      }
    },
  },
  views: {
    effects: `MATCH path = (:Event {id: $id})-[:CAUSED*]->(e)
              RETURN e.id AS id, e.type AS type, min(length(path)) AS steps ORDER BY steps, type`,
    causes: `MATCH path = (:Event {id: $id})<-[:CAUSED*]-(e)
             RETURN e.id AS id, e.type AS type, min(length(path)) AS steps ORDER BY steps, type`,
  },
};

// The production system's outbox table, which `annals outbox schema` makes.
/** @type {Annals.Source} */
export default { connection: "production_db", outbox: "outbox", categories: ["production"] };

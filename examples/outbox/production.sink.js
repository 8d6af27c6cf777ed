// Tells other systems of every production event, as it is.
/** @type {Annals.Sink} */
export default { connection: "jms", from: { categories: ["production"] }, start: "beginning" };

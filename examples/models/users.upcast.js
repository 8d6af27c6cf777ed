// Users once registered with their names in two parts. Models see those events in today's shape.
/** @type {Annals.Upcasters} */
export default {
  UserRegistered: ({ data }) => ({ type: "UserCreated", data: { name: `${data.first} ${data.last}` } }),
};

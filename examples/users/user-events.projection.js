// Gathers the events about users' names in one stream, for a client to subscribe to.
fromAll().when({
  UserCreated: (_, event) => linkTo("UserProjectionStream", event),
  UserNameChanged: (_, event) => linkTo("UserProjectionStream", event),
});

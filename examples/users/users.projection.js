// Counts the users, and lists their current names.
fromCategory("user").when({
  $init: () => ({ count: 0, names: {} }),
  UserCreated(state, event) {
    state.count += 1;
    state.names[event.streamId] = event.data.name;
  },
  UserNameChanged(state, event) {
    state.names[event.streamId] = event.data.name;
  },
});

// The fold that is measured, in Annals and in Node alike.
fromCategory("order")
  .foreachStream()
  .when({
    $init: () => ({ events: 0, cents: 0, last: "" }),
    $any(state, event) {
      state.events += 1;
      state.last = event.eventType;
      for (const item of event.data.items) state.cents += Math.round(item.price * 100) * item.quantity;
    },
  });

// Runs an aggregate's commands, and gives them `reject` and `read`.

() => {
  "use strict";
  /** @type {{ known: Record<string, unknown[]>, end?: object } | undefined} */
  let run;

  /**
   * Ends the command, even if it catches what is thrown.
   * @type {(name: string, end: object) => never}
   */
  const stop = (name, end) => {
    if (!run) throw new Error(`only a command can call ${name}`);
    run.end ??= end;
    throw end;
  };

  /** @type {(reason?: unknown) => never} */
  const reject = (reason = "the command was rejected") =>
    stop("reject", { rejection: (typeof reason === "string" ? reason : JSON.stringify(reason)).slice(0, 10000) });
  Object.assign(globalThis, { reject });

  /** @type {(selector?: object) => unknown[]} */
  const read = (selector = {}) => {
    // JSON would drop the key, and so widen the selector.
    const wanted = JSON.stringify(selector, (key, value) => {
      if (value === undefined) throw new TypeError(`read(selector): ${key} is undefined`);
      return value;
    });
    return run?.known[wanted]?.slice() ?? stop("read", { wanted });
  };

  /** @type {(command: Function, state: unknown, data: unknown, id: string, now: string, user: string | undefined, known: any) => unknown} */
  const runCommand = (command, state, data, id, now, user, known) => {
    /** @type {NonNullable<typeof run>} */
    const own = (run = { known });
    try {
      const events = command(state, data, { id, now, user: user ?? null, read });
      if (events instanceof Promise) return events;
      return own.end ?? { events: Array.isArray(events) ? events : events === undefined || events === null ? [] : [events] };
    } catch (error) {
      if (own.end) return own.end;
      throw error;
    } finally {
      run = undefined;
    }
  };

  /**
   * An arrow function that changes the state returns whatever it assigned, so only a whole state counts as a new one.
   * @type {(state: any, returned: any) => unknown}
   */
  const nextState = (state, returned) => {
    if (typeof state !== "object" || state === null) return returned;
    if (typeof returned !== "object" || returned === null || returned.constructor !== state.constructor) return state;
    return Array.isArray(state) || Object.keys(state).every((key) => key in returned) ? returned : state;
  };

  return { runCommand, nextState };
};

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

  const ARROW = /^(?:\([^]*?\)|[\w$]+)\s*=>\s*([^]*)/;
  const BLOCK_OR_LITERAL = /^\(*\s*[{[]/;
  const ASSIGNMENT = /^\(*\s*[\w$]+(?:\.[\w$]+|\[[^\]]*\])+\s*(?:\?\?|\|\|)?=(?![=>])/;
  /** @type {Map<Function, string>} */
  const bodies = new Map();

  /**
   * An arrow function with no braces returns whatever its change gave, such as the items that it removed. So an object counts
   * as the new state only if it is plain from the handler's text that it is meant to.
   * @type {(state: unknown, returned: unknown, handler: Function, type: string) => unknown}
   */
  const nextState = (state, returned, handler, type) => {
    if (typeof state !== "object" || state === null) return returned;
    if (typeof returned !== "object" || returned === null || returned === state) return state;
    if (!bodies.has(handler)) bodies.set(handler, ARROW.exec(String(handler))?.[1] ?? "{");
    const body = bodies.get(handler) ?? "";
    if (BLOCK_OR_LITERAL.test(body)) return returned;
    if (ASSIGNMENT.test(body) || returned instanceof Map || returned instanceof Set) return state;
    throw new TypeError(`the handler of ${type} gives an object that may or may not be the new state; put its body in braces, with \`return\` if it is`);
  };

  return { runCommand, nextState };
};

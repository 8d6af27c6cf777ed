// NAME.aggregate.js, NAME.saga.js and NAME.test.js. Put `/** @type {Annals.Aggregate} */`, `Annals.Saga` or `Annals.Tests` above
// `export default`.

/** Ends a command with no events. Its sender gets the reason. */
declare function reject(reason?: string): never;

declare namespace Annals {
  interface NewEvent {
    type: string;
    data?: unknown;
    metadata?: object;
    tags?: string[];
    /** When it happened. The default is now. */
    time?: string;
  }

  interface CommandContext {
    id: string;
    /** In RFC 3339. */
    now: string;
    /** The sender's login, or `$saga-NAME`. */
    user: string | null;
    /** Events of other streams. The command is decided anew if there are more by the time that it is stored. */
    read(selector: NonNullable<Model["from"]>): Event[];
  }

  interface Aggregate<State = any> {
    initial?: () => State;
    commands: Record<string, (state: State, data: any, context: CommandContext) => NewEvent[] | NewEvent | void>;
    /** By event type, with `$any` for the others. Each changes the state, or returns a whole new one. */
    on?: Record<string, (state: State, event: Event) => unknown>;
    /** By event type, the command that undoes it. */
    reverse?: Record<string, (event: Event) => { command: string; data?: unknown }>;
  }

  type Command = { command: string; data?: any } & ({ aggregate: string; id: string | number } | { connection: string; replyto?: string });

  /** What a handler asks for is done only if it returns. */
  interface Instance {
    key: string;
    state: any;
    send(step: string, command: Command): void;
    /** A duration such as "10m", or an instant. The same name replaces it, and null cancels it. */
    timer(name: string, when: string | Date | null): void;
    emit(stream: string, type: string, data?: unknown, more?: Omit<NewEvent, "type" | "data">): void;
    complete(): void;
    compensate(): void;
  }

  interface Step {
    done?: (saga: Instance, reply: any, command: Command) => unknown;
    /** The default is to compensate. */
    rejected?: (saga: Instance, reply: any, command: Command) => unknown;
    /** The default is to compensate. */
    timedOut?: (saga: Instance, reply: undefined, command: Command) => unknown;
    undo?: (saga: Instance, reply: any, command: Command) => Command | void;
    /** How long it may take to have an outcome, such as "30s". */
    deadline?: string;
    /** How long one try over a connection may take. */
    timeout?: string;
    /** The types of the events that answer it with a rejection. */
    rejectedBy?: string[];
  }

  interface Saga {
    /** Without it, every event. */
    from?: Model["from"];
    start: "now" | "beginning";
    /** Which instance an event is for, or null for none. */
    key: (event: Event) => string | number | null;
    /** The event types that start an instance. */
    starts: string[];
    on: Record<string, (saga: Instance, event: Event) => unknown>;
    /** By the name given to `send`. */
    steps?: Record<string, Step>;
    timers?: Record<string, (saga: Instance) => unknown>;
  }

  type Act =
    | (NewEvent & { stream: string; correlation?: string; answers?: string })
    | { aggregate: string; id: string | number; command?: string; reverse?: number; data?: unknown; user?: string; correlation?: string }
    | { wait: string }
    | { answer: string; key?: string; data?: unknown }
    | { refuse: string; key?: string; reason?: string };

  /** An object in `then` need have only the keys that matter. */
  interface Test {
    /** What the clock starts at. */
    now?: string;
    given?: Act | Act[];
    when?: Act | Act[];
    then: {
      rejected?: string;
      /** All that `when` has caused. */
      events?: Partial<Event>[];
      /** All commands for connections that `when` has caused. */
      sent?: Partial<Command>[];
      /** By stream. */
      states?: Record<string, unknown>;
      /** By saga, and then by key. */
      sagas?: Record<string, Record<string, object>>;
      views?: { model: string; view?: string; query?: string; params?: object; rows: object[] }[];
    };
  }

  /** By name. */
  type Tests = Record<string, Test>;
}

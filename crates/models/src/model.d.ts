// NAME.model.js and NAME.upcast.js. Put `/** @type {Annals.Model} */` or `/** @type {Annals.Upcasters} */` above `export default`.

declare namespace Annals {
  interface Event {
    stream: string;
    revision: number;
    position: number;
    id: string;
    type: string;
    /** When it happened, in RFC 3339. */
    time: string;
    /** When it was stored. */
    recorded: string;
    /** Undefined if it is not JSON. */
    data: any;
    data_base64?: string;
    metadata?: any;
    metadata_base64?: string;
    tags: string[];
    correlation?: string;
    causation?: string;
  }

  /** Statements are SQL with `:name` parameters, or Cypher with `$name`. */
  interface Db {
    run(statement: string, params?: object): void;
    /** The first row, if there is one. */
    get(statement: string, params?: object): any;
    all(statement: string, params?: object): any[];
  }

  interface Model {
    /** Without it, every event. */
    from?: { streams?: string[]; categories?: string[]; types?: string[]; tags?: string[] };
    into?: "sqlite" | "graph" | { connection: string };
    /** The statements that make its tables or indexes. */
    schema?: string | string[];
    /** The columns to search, by table. */
    search?: Record<string, string[]>;
    /** By event type. `$any` takes the others, and `$deleted` a stream's deletion. */
    on: Record<string, (db: Db, event: Event) => unknown>;
    /** Queries, by name. */
    views?: Record<string, string>;
    /** The users and roles that may read it, besides admins. `$all` is every user. */
    roles?: string[];
    /** A past position or time to stop at. */
    until?: number | string;
  }

  /** By the type that is stored. Each returns the fields that are to change. */
  type Upcasters = Record<string, (event: Event) => Partial<Event> | void>;
}

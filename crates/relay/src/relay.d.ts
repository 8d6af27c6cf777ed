// NAME.sink.js and NAME.source.js. Put `/** @type {Annals.Sink} */` or `/** @type {Annals.Source} */` above `export default`.

declare namespace Annals {
  /** CloudEvents attributes. Any other name of small letters and digits is an extension. */
  interface Attributes {
    source?: string;
    subject?: string;
    dataschema?: string;
    datacontenttype?: string;
    replyto?: string;
    [extension: string]: string | number | boolean | undefined;
  }

  interface Out {
    /** It is sent only if the handler returns. */
    send(type: string, data?: unknown, attributes?: Attributes): void;
  }

  interface Sink {
    connection: string;
    /** Without it, every event. */
    from?: Model["from"];
    start: "now" | "beginning";
    /** The sender's name in each message. */
    source?: string;
    /** The default is structured for a webhook, and binary for a broker. */
    mode?: "binary" | "structured";
    /** How often a passing failure is retried before the event is parked. Without it, for ever. */
    retries?: number;
    /** By event type, with `$any` for the others. Without it, every selected event goes out as it is. */
    on?: Record<string, (out: Out, event: Event) => unknown>;
  }

  interface Source {
    connection: string;
    /** The table, for a database. */
    outbox?: string;
    /** Where each message goes, with attributes or columns in braces, such as `order-{subject}`. */
    stream?: string;
    /** The only categories that it may write, so that other models' `complete_as_of` does not depend on it. */
    categories?: string[];
  }
}

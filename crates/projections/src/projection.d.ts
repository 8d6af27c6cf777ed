// The API of NAME.projection.js.

/** An event, or the target of a link. */
interface ProjectionEvent {
  streamId: string;
  /** Its revision in its stream. */
  sequenceNumber: number;
  eventType: string;
  eventId: string;
  isJson: boolean;
  /** Its data, or undefined if that is not JSON. */
  data: any;
  /** The same as `data`. */
  body: any;
  bodyRaw: string | null;
  /** Null if it has none, or that is not JSON. */
  metadata: any;
  metadataRaw: string | null;
  /** The metadata of the link that led to it. */
  linkMetadata: any;
  linkMetadataRaw: string | null;
  partition: string;
  category: string | null;
  /** When it was recorded, in RFC 3339. */
  created: string;
}

/** Changes the state, or returns a new one. */
type ProjectionHandler = (state: any, event: ProjectionEvent) => unknown;

/** By event type. */
type ProjectionHandlers = { [type: string]: (state: any, event: ProjectionEvent, ...rest: any[]) => unknown } & {
  /** Makes a partition's first state. Without it, that is `{}`. */
  $init?: () => unknown;
  /** Makes the state that all partitions share. Handlers then get `[state, shared]`. */
  $initShared?: () => unknown;
  /** For events that no other handler takes. */
  $any?: ProjectionHandler;
  /** Before a partition's first event. */
  $created?: ProjectionHandler;
  /** When a partition's stream is deleted, with `foreachStream`. The event is null. */
  $deleted?: (state: any, event: any, stream: string, isSoft: boolean) => unknown;
};

interface ProjectionChain {
  /** Keeps one state for each stream. */
  foreachStream(): ProjectionChain;
  /** Keeps one state for each key. An event with no key is passed over. */
  partitionBy(key: (event: ProjectionEvent) => string | number | null | undefined): ProjectionChain;
  when(handlers: ProjectionHandlers): ProjectionChain;
  whenAny(handler: ProjectionHandler): ProjectionChain;
  /** Makes the result from the state. */
  transformBy(transform: (state: any) => unknown): ProjectionChain;
  /** Gives no result unless `keep` returns true. */
  filterBy(keep: (state: any) => boolean): ProjectionChain;
  /** Appends each new result to `$projections-NAME-result`. */
  outputState(): ProjectionChain;
  /** Appends each new result to `stream`. In `pattern`, `{0}` stands for the partition. */
  outputTo(stream: string, pattern?: string): ProjectionChain;
}

declare var fromAll: () => ProjectionChain;
declare var fromStream: (stream: string) => ProjectionChain;
declare var fromStreams: (...streams: (string | string[])[]) => ProjectionChain;
declare var fromCategory: (...categories: (string | string[])[]) => ProjectionChain;
declare var fromCategories: (...categories: (string | string[])[]) => ProjectionChain;
declare var on_event: (type: string, handler: ProjectionHandler) => void;
declare var on_any: (handler: ProjectionHandler) => void;
declare var options: (options: {
  resultStreamName?: string;
  $includeLinks?: boolean;
  biState?: boolean;
  reorderEvents?: boolean;
  processingLag?: number;
}) => void;

/** Appends an event to a stream that only this projection writes. */
declare var emit: (stream: string, type: string, data: object, metadata?: object) => void;
/** Appends a link to `event`. */
declare var linkTo: (stream: string, event: { streamId: string; sequenceNumber: number }, metadata?: object) => void;
/** Appends a reference to the stream `target`. */
declare var linkStreamTo: (stream: string, target: string, metadata?: object) => void;
/** Writes to the server's log, at the debug level. */
declare var log: (...values: unknown[]) => void;

// The functions with which a script describes its projection. It returns a function that gives the description.

/** @typedef {(...parts: any[]) => unknown} Handler */

() => {
  "use strict";
  const outline = {
    all: false,
    streams: /** @type {string[]} */ ([]),
    types: /** @type {string[]} */ ([]),
    byStream: false,
    byFunction: false,
    includeLinks: false,
    biState: false,
    handlesAny: false,
    handlesDeleted: false,
    outputsState: false,
    resultStream: /** @type {string | null} */ (null),
    partitionResultStream: /** @type {string | null} */ (null),
  };
  /** @type {Map<string, Handler>} */
  const handlers = new Map();
  /** @type {Handler[]} */
  const created = [];
  /** @type {[isFilter: boolean, Handler][]} */
  const transforms = [];
  /** @type {Handler | undefined} */
  let partitionBy;
  let isDescribed = false;

  /** @type {<T>(what: string, value: T, type: string) => T} */
  const need = (what, value, type) => {
    if (isDescribed) throw new TypeError(`${what} belongs at the top level of the script, not in a handler`);
    if (typeof value !== type || value === null || value === "") {
      throw new TypeError(`${what} needs a ${type}, and was given ${JSON.stringify(value)}`);
    }
    return value;
  };

  /** @type {(name: string, handler: Handler) => void} */
  const on = (name, handler) => {
    need(`the handler for ${name}`, handler, "function");
    if (name === "$created") created.push(handler);
    else if (handlers.has(name)) throw new TypeError(`${name} has two handlers; keep one`);
    else handlers.set(name, handler);
    if (name === "$initShared") outline.biState = true;
    else if (name === "$any") outline.handlesAny = true;
    else if (name === "$deleted") outline.handlesDeleted = true;
    else if (name !== "$init" && name !== "$created") outline.types.push(name);
  };

  /** @type {Record<string, (...parts: any[]) => void>} */
  const steps = {
    when(named) {
      for (const [name, handler] of Object.entries(need("when", named, "object"))) {
        if (typeof handler === "function") on(name, /** @type {Handler} */ (handler));
        else if (name === "$init" || name === "$initShared") on(name, () => handler);
      }
    },
    whenAny: (handler) => on("$any", handler),
    foreachStream: () => void (outline.byStream = true),
    partitionBy(by) {
      partitionBy = need("partitionBy", by, "function");
      outline.byFunction = true;
    },
    transformBy: (by) => void transforms.push([false, need("transformBy", by, "function")]),
    filterBy: (by) => void transforms.push([true, need("filterBy", by, "function")]),
    outputState: () => void (outline.outputsState = true),
    $defines_state_transform: () => void (outline.outputsState = true),
    outputTo(stream, pattern) {
      outline.resultStream = need("outputTo", stream, "string");
      outline.partitionResultStream = pattern === undefined ? null : need("outputTo", pattern, "string");
      outline.outputsState = true;
    },
  };
  /** @type {Record<string, Handler>} */
  const chain = {};
  for (const [name, step] of Object.entries(steps)) {
    chain[name] = (...parts) => (step(...parts), chain);
  }

  /** @type {(what: string, prefix: string) => Handler} */
  const selector =
    (what, prefix) =>
    (...names) => {
      const given = names.length ? names.flat() : [undefined];
      given.forEach((name) => outline.streams.push(prefix + need(what, name, "string")));
      return chain;
    };

  /** @type {Map<string, [type: string, key?: string]>} */
  const OPTIONS = new Map([
    ["resultstreamname", ["string", "resultStream"]],
    ["$includelinks", ["boolean", "includeLinks"]],
    ["bistate", ["boolean", "biState"]],
    // Events always come in the order of the log, so these two have nothing to do.
    ["reorderevents", ["boolean"]],
    ["processinglag", ["number"]],
  ]);
  /** @type {(given: object) => void} */
  const options = (given) => {
    for (const [name, value] of Object.entries(need("options", given, "object"))) {
      const [type, key] = OPTIONS.get(name.toLowerCase()) ?? [];
      if (!type) {
        const known = "resultStreamName, $includeLinks, biState, reorderEvents and processingLag";
        throw new TypeError(`${name} is not an option; there are ${known}`);
      }
      if (value === "" || value === null || value === undefined) continue;
      need(name, value, type);
      if (key) Reflect.set(outline, key, value);
    }
  };

  Object.assign(globalThis, {
    fromAll: () => ((outline.all = true), chain),
    fromStream: selector("fromStream", ""),
    fromStreams: selector("fromStreams", ""),
    fromCategory: selector("fromCategory", "$ce-"),
    fromCategories: selector("fromCategories", "$ce-"),
    options,
    on_event: on,
    on_any: steps.whenAny,
    log: Reflect.get(globalThis, "console").log,
  });

  const { stringify } = JSON;
  return () => {
    isDescribed = true;
    outline.outputsState ||= transforms.length > 0;
    return { outline: stringify(outline), handlers: [...handlers], created, transforms, partitionBy };
  };
};

// Writes and reads the values that JSON alone would change: dates, maps, sets, big integers, `undefined`, NaN and
// objects that are referred to twice. Stored states hold what `pack` writes, so that format must stay readable.

() => {
  "use strict";
  const { parse, stringify } = JSON;

  /** @type {(key: string, value: unknown) => unknown} */
  const shown = (_, value) => {
    if (typeof value === "bigint") return String(value);
    if (value instanceof Set) return [...value];
    return value instanceof Map ? Object.fromEntries(value) : value;
  };

  /** @type {(root: unknown) => string} */
  const pack = (root) => {
    /** @type {Map<object, number>} */
    const seen = new Map();
    /** @type {(value: any) => unknown} */
    const packed = (value) => {
      const type = typeof value;
      if (type === "number") {
        const isNegativeZero = Object.is(value, -0);
        return Number.isFinite(value) && !isNegativeZero ? value : ["number", isNegativeZero ? "-0" : String(value)];
      }
      if (type === "string" || type === "boolean" || value === null) return value;
      if (type !== "object") return type === "bigint" ? ["bigint", String(value)] : ["undefined"];
      if (seen.has(value)) return ["again", seen.get(value)];
      seen.set(value, seen.size);
      if (value instanceof Date) return ["date", String(value.getTime())];
      if (value instanceof Set) return ["set", [...value].map(packed)];
      if (value instanceof Map) return ["map", [...value].flat().map(packed)];
      const fields = [];
      for (const [key, field] of Object.entries(value)) {
        if (typeof field !== "function") fields.push(key, packed(field));
      }
      if (Array.isArray(value)) return ["array", fields, value.length];
      return [Object.getPrototypeOf(value) ? "object" : "bare", fields];
    };
    return stringify(packed(root));
  };

  /** @type {(text: string) => unknown} */
  const unpack = (text) => {
    /** @type {unknown[]} */
    const seen = [];
    /** @type {Record<string, (contents: any, length: number) => any>} */
    const makers = {
      date: (time) => new Date(Number(time)),
      set: () => new Set(),
      map: () => new Map(),
      array: (_, length) => new Array(length),
      object: () => ({}),
      bare: () => Object.create(null),
    };
    /** @type {(packed: any) => unknown} */
    const unpacked = (packed) => {
      if (!Array.isArray(packed)) return packed;
      const [kind, contents, length] = packed;
      if (kind === "number") return Number(contents);
      if (kind === "bigint") return BigInt(contents);
      if (kind === "again") return seen[contents];
      if (kind === "undefined") return undefined;
      const made = makers[kind](contents, length);
      seen.push(made);
      for (let i = 0; kind !== "date" && i < contents.length; i++) {
        const first = unpacked(contents[i]);
        if (kind === "set") made.add(first);
        else if (kind === "map") made.set(first, unpacked(contents[++i]));
        else {
          // Assigning would take a key named `__proto__` for the prototype.
          const field = { value: unpacked(contents[++i]), writable: true, enumerable: true, configurable: true };
          Object.defineProperty(made, String(first), field);
        }
      }
      return made;
    };
    return unpacked(parse(text));
  };

  /** @type {(value: unknown) => string} */
  const show = (value) => stringify(value, shown) ?? "null";

  return { show, pack, unpack };
};

// Gives `Date` and `Math.random` to the host, and makes local time UTC. The engine would take the machine's zone.

/**
 * @param {() => number} now
 * @param {() => number} random
 */
(now, random) => {
  "use strict";
  const Native = Date;
  const { parse, UTC, prototype } = Native;
  const DAY_ONLY = /^([+-]\d\d)?\d{4}(-\d\d){0,2}$/;
  const ZONE = /(?<![a-z])(Z|GMT|UTC?|[ECMP][SD]T|[WCE]ES?T)(?![a-z])|:\d\d([.,]\d+)?\s*([ap]m\s*)?[+-]\d\d/i;

  /** @type {(target: object, name: string, value: unknown) => void} */
  const define = (target, name, value) => {
    Object.defineProperty(target, name, { value, writable: true, configurable: true });
  };

  /** @type {(value: unknown) => number} */
  const parseInUtc = (value) => {
    const text = String(value);
    if (DAY_ONLY.test(text) || ZONE.test(text)) return parse(text);
    return parse(/\dT\d/.test(text) ? `${text}Z` : `${text} GMT`);
  };

  /** @type {(parts: any[]) => any} */
  const instant = (parts) => {
    if (parts.length !== 1) return parts.length ? Reflect.apply(UTC, Native, parts) : now();
    const [only] = parts;
    const value = typeof only === "object" && only !== null && !(only instanceof Native) ? only.valueOf() : only;
    const isText = typeof value === "string" || (typeof value === "object" && value && !(value instanceof Native));
    return isText ? parseInUtc(value) : value;
  };

  /** @param {any[]} parts */
  function UtcDate(...parts) {
    return new.target ? Reflect.construct(Native, [instant(parts)], new.target) : new Native(now()).toString();
  }
  UtcDate.prototype = prototype;
  Object.entries({ name: "Date", now, parse: parseInUtc, UTC }).forEach(([name, value]) => define(UtcDate, name, value));
  define(prototype, "constructor", UtcDate);

  for (const name of Object.getOwnPropertyNames(prototype)) {
    if (/^[gs]etUTC/.test(name)) define(prototype, name.replace("UTC", ""), Reflect.get(prototype, name));
  }

  /** @type {(format: (parts: string[], date: Date) => string) => (this: Date) => string} */
  const writer = (format) =>
    function () {
      return Number.isNaN(this.getTime()) ? "Invalid Date" : format(this.toUTCString().split(/,? /), this);
    };
  /** @type {(number: number) => string} */
  const twoDigits = (number) => String(number).padStart(2, "0");
  /** @type {(parts: string[]) => string} */
  const day = ([weekday, date, month, year]) => `${weekday} ${month} ${date} ${year}`;
  /** @type {(parts: string[]) => string} */
  const time = (parts) => `${parts[4]} GMT+0000`;
  /** @type {(parts: string[], date: Date) => string} */
  const localDay = (parts, date) => `${twoDigits(date.getUTCMonth() + 1)}/${parts[1]}/${parts[3]}`;
  /** @type {(parts: string[], date: Date) => string} */
  const localTime = (parts, date) =>
    `${twoDigits(date.getUTCHours() % 12 || 12)}${parts[4].slice(2)} ${date.getUTCHours() < 12 ? "AM" : "PM"}`;

  /** @type {Record<string, (this: Date, value: number) => unknown>} */
  const methods = {
    toString: writer((parts) => `${day(parts)} ${time(parts)}`),
    toDateString: writer(day),
    toTimeString: writer(time),
    toLocaleString: writer((parts, date) => `${localDay(parts, date)}, ${localTime(parts, date)}`),
    toLocaleDateString: writer(localDay),
    toLocaleTimeString: writer(localTime),
    getTimezoneOffset() {
      return Number.isNaN(this.getTime()) ? NaN : 0;
    },
    getYear() {
      return this.getUTCFullYear() - 1900;
    },
    setYear(year) {
      return this.setUTCFullYear(year >= 0 && year < 100 ? 1900 + year : year);
    },
  };
  Object.entries(methods).forEach(([name, method]) => define(prototype, name, method));

  define(globalThis, "Date", UtcDate);
  define(Math, "random", random);
};

// URL and URLSearchParams. Deno parses and formats; these hold the results.

import { native } from "./web.js";

const PARTS = "href origin protocol username password host hostname port pathname search hash".split(" ");
const text = (value) => `${value}`.toWellFormed();

let follow, load; // how a URL reaches into its own parameters

export class URLSearchParams {
  #pairs;
  #changed;

  static {
    follow = (parameters, changed) => parameters.#changed = changed;
    load = (parameters, search) => parameters.#pairs = native("parseQuery", search);
  }

  constructor(init = "") {
    if (init === null || typeof init !== "object") {
      load(this, text(init));
      return;
    }
    this.#pairs = Array.from(Symbol.iterator in init ? init : Object.entries(init), (pair) => {
      const both = Array.from(pair, text);
      if (both.length !== 2) throw new TypeError("Each parameter must be a pair of a name and a value");
      return both;
    });
  }

  #replace(pairs) {
    this.#pairs = pairs;
    this.#changed?.();
  }

  get size() {
    return this.#pairs.length;
  }

  get(name) {
    return this.getAll(name)[0] ?? null;
  }

  getAll(name) {
    return this.#pairs.filter(matching(name)).map(([, value]) => value);
  }

  has(name, value) {
    return this.#pairs.some(matching(name, value));
  }

  append(name, value) {
    this.#pairs.push([text(name), text(value)]);
    this.#changed?.();
  }

  set(name, value) {
    const matches = matching(name), first = this.#pairs.find(matches);
    if (first === undefined) return this.append(name, value);
    first[1] = text(value);
    this.#replace(this.#pairs.filter((pair) => pair === first || !matches(pair)));
  }

  delete(name, value) {
    const matches = matching(name, value);
    this.#replace(this.#pairs.filter((pair) => !matches(pair)));
  }

  sort() {
    this.#replace(this.#pairs.sort(([a], [b]) => a === b ? 0 : a < b ? -1 : 1));
  }

  *entries() {
    for (let index = 0; index < this.#pairs.length; index++) yield [...this.#pairs[index]];
  }

  [Symbol.iterator]() {
    return this.entries();
  }

  keys() {
    return this.entries().map(([name]) => name);
  }

  values() {
    return this.entries().map(([, value]) => value);
  }

  forEach(callback, self) {
    for (const [name, value] of this) callback.call(self, value, name, this);
  }

  toString() {
    return native("formatQuery", this.#pairs);
  }

  get [Symbol.toStringTag]() {
    return "URLSearchParams";
  }
}

function matching(name, value) {
  return (pair) => pair[0] === text(name) && (value === undefined || pair[1] === text(value));
}

export class URL {
  #parts;
  #parameters;
  #outdated = false; // the parameters have changed since the parts were made

  static {
    for (const part of PARTS) {
      Object.defineProperty(this.prototype, part, {
        enumerable: true,
        get() {
          return this.#current()[part];
        },
        set(value) {
          this.#parts = native("editUrl", this.#current().href, part, text(value));
          if (this.#parameters) load(this.#parameters, this.#parts.search);
        },
      });
    }
  }

  constructor(url, base) {
    this.#parts = native("parseUrl", text(url), base === undefined ? null : text(base));
  }

  static parse(url, base) {
    try {
      return new URL(url, base);
    } catch {
      return null;
    }
  }

  static canParse(url, base) {
    return URL.parse(url, base) !== null;
  }

  #current() {
    if (this.#outdated) this.#parts = native("editUrl", this.#parts.href, "search", `${this.#parameters}`);
    this.#outdated = false;
    return this.#parts;
  }

  get searchParams() {
    if (!this.#parameters) {
      follow(this.#parameters = new URLSearchParams(this.search), () => this.#outdated = true);
    }
    return this.#parameters;
  }

  toString() {
    return this.href;
  }

  toJSON() {
    return this.href;
  }

  get [Symbol.toStringTag]() {
    return "URL";
  }
}

// What a batch has read and written. Nothing leaves the worker until the batch ends, so undoing a failed
// invocation is a matter of putting back what its writes replaced.

import { countErrorsWith, EventingError } from "./errors.js";
import { ask, wellFormed } from "./host.js";
import { DELETED, JSON_KIND, Page, PAGE_COLUMNS, SEPARATOR, stringify, Version } from "./values.js";

/** Timers are kept as one more table, under an id that no collection has. */
export const TIMERS = 0;
export const ABSENT = new Version(DELETED, "");

// For one invocation. A batch ends before it has used twice as much, which its range of CAS values allows.
const MAX_WRITES = 100_000;
const MAX_WRITTEN_CHARACTERS = 128 << 20;
const BATCH_CHARACTERS = 16 << 20;

const MAX_GUESSES = 16;

/** Thrown to end a rehearsal that cannot go on. */
const UNKNOWN = Object.freeze({});

let current;

/** The transaction of the invocation that is running. */
export function transaction() {
  if (!current?.open) throw new EventingError("Bindings can be used only while an invocation is running");
  return current;
}

/** Count something for the statistics. It counts whether or not the handler catches it. */
export function note(incident) {
  if (current?.open && !current.rehearsing) {
    current.incidents[incident] = (current.incidents[incident] ?? 0) + 1;
  }
}

countErrorsWith(note);

export class Transaction {
  open = false;
  rehearsing = false;
  misses = 0;
  incidents = {};
  #tables = new Map();
  #journal = []; // for each write: its table's id, its key, and what it replaced
  #mark = 0;
  #shared = 0; // how much of the journal the server has been shown
  #undone = []; // writes that the server was shown and that were then undone
  #guesses = 0; // keys that the invocation being rehearsed has taken for absent
  #writes = 0;
  #characters = 0;
  #charactersAtMark = 0;
  #wanted = new Map(); // the keys that a rehearsal could not read, by table

  constructor(request) {
    this.request = request;
    current = this;
  }

  table(id) {
    let table = this.#tables.get(id);
    if (table === undefined) this.#tables.set(id, table = new Map());
    return table;
  }

  get isFull() {
    return this.#writes > MAX_WRITES || this.#characters > BATCH_CHARACTERS;
  }

  begin() {
    this.#mark = this.#journal.length;
    this.#charactersAtMark = this.#characters;
    this.#guesses = 0;
    this.open = true;
  }

  rollBack() {
    const journal = this.#journal;
    for (let at = journal.length - 3; at >= this.#mark; at -= 3) {
      const id = journal[at], key = journal[at + 1], replaced = journal[at + 2];
      if (replaced === undefined) this.table(id).delete(key);
      else this.table(id).set(key, replaced);
      if (at < this.#shared) this.#undone.push(id, key, undefined);
    }
    if (this.rehearsing) {
      this.#writes -= (journal.length - this.#mark) / 3;
      this.#characters = this.#charactersAtMark;
    }
    journal.length = this.#mark;
    this.#shared = Math.min(this.#shared, this.#mark);
  }

  read(id, key) {
    const table = this.table(id);
    if (!table.has(key)) {
      if (this.rehearsing) {
        if (!this.#wanted.has(id)) this.#wanted.set(id, new Set());
        this.#wanted.get(id).add(key);
        // Going on as if it were absent is cheaper than throwing, and finds the invocation's other keys.
        if (++this.#guesses > MAX_GUESSES) throw UNKNOWN;
        return ABSENT;
      }
      this.misses++;
      this.#fetch(id, [key]);
      this.#charactersAtMark += table.get(key).text.length;
    }
    return table.get(key);
  }

  write(id, key, version) {
    const written = this.#characters - this.#charactersAtMark + version.text.length;
    if (this.#journal.length - this.#mark >= 3 * MAX_WRITES || written > MAX_WRITTEN_CHARACTERS) {
      throw new EventingError(`An invocation may make ${MAX_WRITES} writes and write 128 MiB at most`);
    }
    const table = this.table(id);
    const replaced = table.get(key);
    this.#journal.push(id, key, replaced);
    // The batch's writes to a key are stored as one, which must trigger the function if any of them would.
    if (replaced?.recursive) version.recursive = true;
    this.#characters += version.text.length;
    version.cas = this.#writes++;
    table.set(key, version);
    return version;
  }

  casOf(version) {
    return version.isOurs ? `${BigInt(this.request.first_cas) + BigInt(version.cas)}` : version.cas;
  }

  /** Ask the server. A rehearsal must have no effects and cause no waiting, so it ends here instead. */
  ask(name, request, ...parts) {
    if (this.rehearsing) throw UNKNOWN;
    return ask(name, request, ...parts);
  }

  endRehearsal() {
    this.open = this.rehearsing = false;
    this.misses = 0;
  }

  /** Fetch, all at once, what a rehearsal could not read. */
  prefetch() {
    for (const [id, keys] of this.#wanted) this.#fetch(id, [...keys]);
    this.#wanted.clear();
  }

  #fetch(id, keys) {
    const table = this.table(id);
    const [complete, ...columns] = ask("read", id, wellFormed(stringify(keys)));
    if (complete) { for (const key of keys) table.set(key, ABSENT); }
    for (let at = 0; at < columns.length; at += PAGE_COLUMNS) {
      const page = new Page(columns.slice(at, at + PAGE_COLUMNS));
      page.keys.forEach((key, index) => table.set(key, page.version(index)));
      this.#characters += columns[at + PAGE_COLUMNS - 1].length;
    }
  }

  /** The batch's writes, as `[tables, ...bodies]`. */
  writes() {
    return pack(this.#tables);
  }

  /** The writes that the server has not been shown, after the keys that no longer have one. */
  news() {
    const changed = new Map();
    const withdrawn = [];
    const entries = this.#undone.concat(this.#journal.slice(this.#shared));
    for (let at = 0; at < entries.length; at += 3) {
      const id = entries[at], key = entries[at + 1], version = this.table(id).get(key);
      if (id === TIMERS) continue;
      if (!version?.isOurs) withdrawn.push([id, key]);
      else (changed.get(id) ?? changed.set(id, new Map()).get(id)).set(key, version);
    }
    if (!this.rehearsing) [this.#undone, this.#shared] = [[], this.#journal.length];
    return [withdrawn, ...pack(changed)];
  }
}

/** Nearly every write is plain JSON, so the other attributes are listed only for those that are not. */
function pack(tables) {
  const packed = [];
  const parts = [];
  for (const [id, table] of tables) {
    const keys = [], cas = [], unusual = [], bodies = [];
    table.forEach((version, key) => {
      if (!version.isOurs) return;
      const { kind, expiry, flags, xattrs, recursive } = version;
      if (kind !== JSON_KIND || expiry !== 0 || flags !== -1 || xattrs !== null || recursive) {
        unusual.push([keys.length, kind, expiry, flags, xattrs, recursive]);
      }
      keys.push(key);
      cas.push(version.cas);
      bodies.push(version.text);
    });
    if (keys.length === 0) continue;
    packed.push({ id, keys, cas, unusual });
    parts.push(wellFormed(bodies.join(SEPARATOR)));
  }
  return [packed, ...parts];
}

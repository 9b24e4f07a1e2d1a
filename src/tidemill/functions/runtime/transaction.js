// What a batch has read and written. Nothing leaves the worker until the batch ends, so undoing a failed
// invocation is a matter of putting back what its writes replaced.

import { forgetDigits, refuseRounded } from "./digits.js";
import { countErrorsWith, EventingError } from "./errors.js";
import { ask, wellFormed } from "./host.js";
import {
  DELETED,
  JSON_KIND,
  Page,
  PAGE_COLUMNS,
  SEPARATOR,
  stringify,
  systemXattrs,
  Version,
} from "./values.js";

/** Timers are kept as one more table, under an id that no collection has. */
export const TIMERS = 0;
export const ABSENT = new Version(DELETED, "");

// For one invocation. A batch ends before it has used twice as much, which its range of CAS values allows.
const MAX_WRITES = 100_000;
const MAX_WRITTEN_CHARACTERS = 128 << 20;
const BATCH_CHARACTERS = 16 << 20;
// The server works on each of these alone, on its event loop.
const BATCH_SENDS = 2000;

const MAX_GUESSES = 16;
const SAMPLED_WRITES = 256;

const JOURNAL_STEP = 4;
const LEFT_OUT = -1;

/** Thrown to end a rehearsal, or an invocation that is postponed. */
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
  postponed = false; // the invocation has to run in a later batch
  misses = 0;
  // The document whose change is being handled, and that version of it.
  triggerKey = "";
  trigger = undefined;
  incidents = {};
  sends = []; // each one's invocation, request and body
  #firstCas;
  #sendsAtMark = 0;
  #tables = new Map();
  #journal = []; // for each write: its table's id, its key, what it replaced, and the new version
  #mark = 0;
  #shared = 0; // how much of the journal the server has been shown
  #undone = []; // writes that the server was shown and that were then undone
  #guesses = 0; // keys that the invocation being rehearsed has taken for absent
  #writes = 0;
  #writesAtMark = 0;
  #firstPiped = Infinity; // where the journal has its first write that a pipeline has yet to see
  #pipedVersions = new Map(); // for such writes that were read: what the pipelines made of them
  #characters = 0;
  #charactersAtMark = 0;
  #wanted = new Map(); // the keys that a rehearsal could not read, by table
  #triggerMisses = new Map(); // by table: how many invocations had to fetch their own document's key from it

  constructor(request) {
    this.request = request;
    this.#firstCas = BigInt(request.first_cas);
    this.piped = new Set(request.piped); // the collections that have pipelines
    this.maxTtls = new Map(request.max_ttls); // in seconds, for the collections that have one
    current = this;
  }

  /** What the batch has read and written of a collection, by key. It is made when first needed. */
  table(id) {
    return this.#tables.get(id) ?? this.#tableFromJournal(id);
  }

  #tableFromJournal(id) {
    const journal = this.#journal, table = new Map();
    for (let at = 0; at < journal.length; at += JOURNAL_STEP) {
      if (journal[at] !== id) continue;
      journal[at + 2] = table.get(journal[at + 1]);
      table.set(journal[at + 1], journal[at + 3]);
    }
    this.#tables.set(id, table);
    return table;
  }

  get isFull() {
    return this.#writes > MAX_WRITES || this.sends.length > BATCH_SENDS ||
      this.#characters > BATCH_CHARACTERS;
  }

  /** How many writes have been numbered. */
  get writeCount() {
    return this.#writes;
  }

  begin() {
    this.#writesAtMark = this.#writes;
    this.#mark = this.#journal.length;
    this.#sendsAtMark = this.sends.length;
    this.#charactersAtMark = this.#characters;
    this.#guesses = 0;
    forgetDigits();
    this.open = true;
  }

  rollBack() {
    const journal = this.#journal;
    for (let at = journal.length - JOURNAL_STEP; at >= this.#mark; at -= JOURNAL_STEP) {
      const id = journal[at], key = journal[at + 1], replaced = journal[at + 2];
      const table = this.#tables.get(id);
      if (replaced === undefined) table?.delete(key);
      else table.set(key, replaced);
      if (at < this.#shared) this.#undone.push(id, key, undefined, undefined);
    }
    if (this.rehearsing) {
      this.#writes = this.#writesAtMark;
      this.#characters = this.#charactersAtMark;
    }
    journal.length = this.#mark;
    this.sends.length = this.#sendsAtMark;
    if (this.#firstPiped >= this.#mark) this.#firstPiped = Infinity;
    this.#shared = Math.min(this.#shared, this.#mark);
  }

  read(id, key) {
    refuseRounded(key, this.triggerKey);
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
      if (key === this.triggerKey) this.#triggerMisses.set(id, (this.#triggerMisses.get(id) ?? 0) + 1);
      this.#fetch(id, [key]);
      this.#charactersAtMark += table.get(key).text.length;
    }
    const version = table.get(key);
    const isEarlier = version.isOurs && version.cas < this.#writesAtMark;
    return isEarlier && this.piped.has(id) ? this.#throughPipelines(id, key, version) : version;
  }

  /** What the collection's pipelines make of an earlier invocation's write. */
  #throughPipelines(id, key, version) {
    if (version.keepsBody || version.kind !== JSON_KIND) return version;
    if (!this.#pipedVersions.has(version)) {
      const [isKept, text] = this.ask("pipe", [id, key], wellFormed(version.text));
      if (!isKept) this.#postpone();
      this.#pipedVersions.set(version, Object.assign(new Version(), version, { text, keepsBody: true }));
      this.#characters += text.length;
      this.#charactersAtMark += text.length;
    }
    return this.#pipedVersions.get(version);
  }

  /** End the batch before this invocation, which needs to see the earlier ones as they are stored. */
  #postpone() {
    if (!this.rehearsing) this.postponed = true;
    throw UNKNOWN;
  }

  #makeRoom(characters) {
    const written = this.#characters - this.#charactersAtMark + characters;
    if (this.#writes - this.#writesAtMark >= MAX_WRITES || written > MAX_WRITTEN_CHARACTERS) {
      throw new EventingError(`An invocation may make ${MAX_WRITES} writes and write 128 MiB at most`);
    }
    this.#characters += characters;
  }

  send(request, body) {
    this.#makeRoom(request.length + body.length);
    this.#writes++;
    this.sends.push([this.position().invocation, request, body]);
  }

  write(id, key, version) {
    this.#makeRoom(version.text.length);
    // Plain writes take nothing over from each other, so a collection that gets only those needs no table.
    const table = version.isPlain ? this.#tables.get(id) : this.table(id);
    const replaced = table?.get(key);
    if (this.piped.has(id)) this.#firstPiped = Math.min(this.#firstPiped, this.#journal.length);
    if (id !== TIMERS && version.kind < DELETED) this.#complete(id, version, replaced);
    this.#journal.push(id, key, replaced, version);
    // Where only a key's last write is delivered, it must trigger the function if any of them would.
    if (replaced?.recursive && !this.request.keeps_previous) version.recursive = true;
    version.cas = this.#writes++;
    table?.set(key, version);
    return version;
  }

  /** Do now what the commit would, so that a later read sees the same whether or not it is in this batch. */
  #complete(id, version, replaced) {
    if (this.maxTtls.size && this.maxTtls.has(id)) {
      const latest = Math.floor(Date.now() / 1000) + this.maxTtls.get(id);
      version.expiry = Math.min(version.expiry || latest, latest);
    }
    if (version.xattrs !== null || replaced === undefined) return;
    if (replaced.isOurs && !replaced.isLive()) version.xattrs = "";
    else if (replaced.isOurs && replaced.xattrs !== null) version.xattrs = systemXattrs(replaced.xattrs);
  }

  /** A version's xattrs. Those that a blind write keeps are known only from the stored version. */
  xattrsOf(id, key, version) {
    if (version.xattrs !== null) return version.xattrs;
    const [, ...columns] = this.ask("read", id, stringify([key]));
    const stored = columns.length ? new Page(columns).version(0) : ABSENT;
    return stored.isLive() ? systemXattrs(stored.xattrs) : "";
  }

  /** The version that a write replaces, if it is a write-back. */
  replacedByWriteBack(id, key) {
    if (key !== this.triggerKey || id !== this.request.collection) return undefined;
    const own = this.table(id).get(key), version = own?.isOurs ? own : this.trigger;
    return version.kind < DELETED ? version : undefined;
  }

  casOf(version) {
    return version.isOurs ? `${this.#firstCas + BigInt(version.cas)}` : version.cas;
  }

  /** Ask the server. A rehearsal must have no effects and cause no waiting, so it ends here instead. */
  ask(name, request, ...parts) {
    if (this.rehearsing || this.postponed) throw UNKNOWN;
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

  /** If all events so far have looked their own key up in a table, the others will: fetch theirs now. */
  prefetchTriggerKeys(keys, next) {
    for (const [id, count] of this.#triggerMisses) {
      if (count < next) continue;
      const table = this.table(id);
      this.#fetch(id, keys.slice(next).filter((key) => !table.has(key)));
      this.misses -= count;
    }
    this.#triggerMisses.clear();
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

  /** The writes of the batch in order, as `Columns` packs them. Of a timer's, only the last counts. */
  writes() {
    const journal = this.#journal, columns = new Columns();
    this.#collapse();
    for (let at = 0; at < journal.length; at += JOURNAL_STEP) {
      const id = journal[at], key = journal[at + 1], version = journal[at + 3];
      if (version.skipped === LEFT_OUT) continue;
      if (id !== TIMERS || this.table(id).get(key) === version) columns.add(id, key, version);
    }
    return columns.packed();
  }

  /** Leave out the writes that the next of their key makes needless (see collapsing.py). */
  #collapse() {
    const journal = this.#journal;
    const collapsible = new Set(this.request.collapsible).difference(this.piped);
    for (const id of this.#rewritten().intersection(collapsible)) this.table(id);
    for (let at = 0; at < journal.length; at += JOURNAL_STEP) {
      const replaced = journal[at + 2], version = journal[at + 3];
      if (!replaced?.isOurs || !collapsible.has(journal[at])) continue;
      const passesOnXattrs = version.xattrs === null && replaced.xattrs !== null;
      if (replaced.kind >= DELETED || version.kind >= DELETED || passesOnXattrs) continue;
      version.skipped = replaced.skipped + 1;
      replaced.skipped = LEFT_OUT;
    }
  }

  /** The collections in which the first writes of the batch repeat a key. */
  #rewritten() {
    const journal = this.#journal, seen = new Map(), rewritten = new Set();
    for (let at = 0; at < Math.min(journal.length, SAMPLED_WRITES * JOURNAL_STEP); at += JOURNAL_STEP) {
      const id = journal[at], key = journal[at + 1];
      if (seen.get(key) === id) rewritten.add(id);
      seen.set(key, id);
    }
    return rewritten;
  }

  /** For a query: the writes that the server has not been shown, after the keys that no longer have one. */
  news() {
    if (this.#firstPiped < this.#mark) this.#postpone();
    const columns = new Columns(), shown = new Set(), withdrawn = [];
    const entries = this.#undone.concat(this.#journal.slice(this.#shared));
    for (let at = 0; at < entries.length; at += JOURNAL_STEP) {
      const id = entries[at], key = entries[at + 1], version = this.table(id).get(key);
      if (id === TIMERS || shown.has(version)) continue;
      if (version?.isOurs) {
        columns.add(id, key, version);
        shown.add(version);
      } else {
        withdrawn.push([id, key]);
      }
    }
    if (!this.rehearsing) [this.#undone, this.#shared] = [[], this.#journal.length];
    return [withdrawn, ...columns.packed()];
  }
}

/** Writes by table. Nearly all are plain JSON, so the other attributes are listed only for the rest. */
class Columns {
  #tables = new Map();

  add(id, key, version) {
    let table = this.#tables.get(id);
    if (table === undefined) {
      this.#tables.set(id, table = { keys: [], numbers: [], unusual: [], collapsed: [], bodies: [] });
    }
    if (version.skipped) table.collapsed.push([table.keys.length, version.skipped]);
    if (!version.isPlain) {
      const { kind, expiry, flags, xattrs, recursive, keepsBody } = version;
      table.unusual.push([table.keys.length, kind, expiry, flags, xattrs, recursive, keepsBody]);
    }
    table.keys.push(key);
    table.numbers.push(version.cas);
    table.bodies.push(version.text);
  }

  /** The tables' ids, and then two parts for each: see WrittenTable in effects.py. */
  packed() {
    const parts = [...this.#tables.values()].flatMap(({ keys, numbers, unusual, collapsed, bodies }) => {
      const areConsecutive = numbers.every((number, index) => number === numbers[0] + index);
      return [
        stringify({ keys, numbers: areConsecutive ? numbers[0] : numbers, unusual, collapsed }),
        wellFormed(bodies.join(SEPARATOR)),
      ];
    });
    return [[...this.#tables.keys()], ...parts];
  }
}

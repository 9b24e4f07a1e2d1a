// The kinds of batch. Each has a `length`, and `call(index)`, which runs one event's entry point.
// Before that it names the statistic that the outcome counts toward, in `counter`.

import { EventingError } from "./errors.js";
import { callbackNamed } from "./modules.js";
import { ABSENT, note, TIMERS } from "./transaction.js";
import { BINARY, DELETED, EXPIRED, Page, parse, SEPARATOR } from "./values.js";

export class Changes {
  counter = "";

  constructor(transaction, parts, options) {
    this.transaction = transaction;
    this.page = new Page(parts);
    this.length = this.page.keys.length;
    this.own = transaction.table(transaction.request.collection);
    this.options = options;
  }

  call(index) {
    const { hidden_keys, deliver_binary } = this.options;
    const key = this.page.keys[index];
    this.counter = "";
    if (hidden_keys?.test(key)) return;
    // An earlier invocation of this batch may have written a newer version.
    const newer = this.own.get(key);
    const version = newer?.isOurs ? newer : this.page.version(index);
    if (newer?.isOurs && newer.recursive) return;
    const { keyspace, partition } = this.transaction.request;
    const meta = {
      id: key,
      cas: this.transaction.casOf(version),
      expiration: version.expiry,
      flags: Math.max(version.flags, 0),
      vb: partition,
      seq: this.page.seqs[index],
      datatype: version.kind === BINARY ? "binary" : "json",
      keyspace: { bucket_name: keyspace[0], scope_name: keyspace[1], collection_name: keyspace[2] },
    };
    if (version.kind >= DELETED) {
      if (globalThis.OnDelete === undefined) return;
      this.counter = "on_delete";
      return OnDelete(meta, { expired: version.kind === EXPIRED });
    }
    // A document that has expired is about to arrive again, as that.
    if (globalThis.OnUpdate === undefined || !version.isLive()) return;
    if (version.kind === BINARY && !deliver_binary) return;
    if (version.expiry !== 0) meta.expiry_date = new Date(version.expiry * 1000);
    this.counter = "on_update";
    return OnUpdate(version.value, meta, version.xattrs ? userXattrs(version.xattrs) : {});
  }
}

function userXattrs(text) {
  return Object.fromEntries(Object.entries(parse(text)).filter(([name]) => !name.startsWith("_")));
}

export class Timers {
  counter = "";

  constructor(transaction, [keys, contexts]) {
    this.transaction = transaction;
    this.keys = parse(keys);
    this.contexts = contexts.split(SEPARATOR);
    this.length = this.keys.length;
  }

  call(index) {
    const key = this.keys[index];
    this.counter = "";
    if (!this.transaction.request.again && !this.transaction.rehearsing) {
      const timers = this.transaction.table(TIMERS);
      // An earlier callback of this batch may have cancelled or replaced it.
      if (timers.get(key)?.isOurs) return;
      timers.set(key, ABSENT);
    }
    this.counter = "timer_callback";
    const name = key.slice(0, key.indexOf(" "));
    const callback = callbackNamed(name);
    if (typeof callback !== "function") {
      note("timer_callback_missing_counter");
      throw new EventingError(`The timer's callback ${name} no longer exists`);
    }
    return callback(this.contexts[index] ? parse(this.contexts[index]) : undefined);
  }
}

export class Deploy {
  counter = "";
  length = 1;

  constructor(transaction) {
    this.action = transaction.request.action;
  }

  call() {
    return globalThis.OnDeploy?.(this.action);
  }
}

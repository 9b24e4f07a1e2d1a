// The program that runs a function: `bind` once, then `run` for each batch of events.

import { accessors, bucketMap } from "./buckets.js";
import { Changes } from "./changes.js";
import { setClockOffset } from "./clock.js";
import { codecs } from "./codecs.js";
import { curl, send, urlBinding } from "./curl.js";
import { exact } from "./digits.js";
import { CurlError, describe, EventingError, KVError, N1QLError } from "./errors.js";
import { Deploy, EventOutcome, Timers } from "./events.js";
import "./globals.js";
import { takeRejections, watchRejections } from "./host.js";
import { cutLog, log, logIsFull, logLength, takeLog } from "./log.js";
import { N1QL, N1qlQuery } from "./queries.js";
import { SearchQuery, searchQuery } from "./search.js";
import { cancelTimer, createTimer } from "./timers.js";
import { Transaction } from "./transaction.js";

export { adopt } from "./modules.js";

// No invocation starts after a batch has run this long. So a time limit on the whole batch that is this
// much longer than the function's gives each invocation its due, at no cost for each.
const BATCH_MILLISECONDS = 150;
// A read that has to wait for the server costs as much as dozens of invocations. So once a few have, the rest
// of the batch is rehearsed to learn which keys it wants, and those are fetched together.
const MISSES_BEFORE_REHEARSAL = 3;
const REHEARSALS = 4;
const REHEARSAL_MILLISECONDS = 50;
const REHEARSAL_LIMIT_MILLISECONDS = 1000;

const EVENTS = { changes: Changes, timers: Timers, deploy: Deploy };
const now = Date.now;
const builtIns = { log, curl, createTimer, cancelTimer, ...codecs };

let options, batch;
let rehearsalsAreSafe = true;

function unsupported(name, service) {
  return () => {
    throw new EventingError(`couchbase.${name} is not supported: Tidemill has no ${service} service`);
  };
}

/** An endpoint that gave no usable reply may well give one later. A request that is not valid stays so. */
function failureOf(thrown) {
  const failure = describe(thrown);
  return { ...failure, transient: failure.error.startsWith("CurlError: Unable to ") };
}

export function bind(request) {
  options = { ...request, hidden_keys: request.hidden_keys && new RegExp(request.hidden_keys) };
  Object.assign(globalThis, builtIns, { N1QL, N1qlQuery, KVError, N1QLError, EventingError, CurlError });
  Object.assign(console, { log, info: log, warn: log, error: log, debug: log });
  globalThis.couchbase = {
    ...builtIns,
    ...accessors,
    n1qlQuery: N1QL,
    analyticsQuery: unsupported("analyticsQuery", "analytics"),
    searchQuery,
    SearchQuery,
  };
  globalThis.tidemill = { exact, send };
  const define = (alias, value) => Object.defineProperty(globalThis, alias, { value, writable: false });
  for (const [alias, description] of Object.entries(request.buckets)) {
    const { map, reader, writer } = bucketMap(alias, description, request.missing_keys_throw);
    define(alias, map);
    if (Object.hasOwn(request.accessors, alias)) {
      const [readerName, writerName] = request.accessors[alias];
      define(readerName, reader);
      define(writerName, writer);
    }
  }
  if (request.uses_promises) watchRejections();
  for (const alias of request.urls) define(alias, urlBinding(alias));
  return [null];
}

class Batch {
  next = 0;
  outcomes = "";
  firstWrites = []; // the number of each invocation's first write, if the server asks
  counters = {};
  failures = [];
  rehearsals = 0;
  failure = undefined;
  unsettled = undefined; // the promise that the open invocation returned

  constructor(request, parts) {
    // The batch's time limit is already running while its events are decoded.
    this.started = now();
    this.closing = this.started + BATCH_MILLISECONDS;
    this.transaction = new Transaction(request);
    // Which invocation is asking, and how long it may still take.
    this.transaction.position = () => ({
      invocation: this.next,
      episode: this.events.episode(this.next),
      seconds: (this.started + options.milliseconds - now()) / 1000,
    });
    this.events = new EVENTS[request.kind](this.transaction, parts, options);
  }

  /** Run invocations until the batch is over, or until a step needs a time limit of its own. */
  proceed() {
    const { transaction, events } = this;
    if (transaction.rehearsing) return this.rehearse();
    for (const thrown of takeRejections()) if (transaction.open) this.failure ??= failureOf(thrown);
    if (this.unsettled) this.failure ??= { error: "The handler's promise never settled", stack: "" };
    if (transaction.open) this.close();
    transaction.prefetch();
    while (this.next < events.length) {
      if (this.next === MISSES_BEFORE_REHEARSAL && events.length > 2 * this.next) {
        transaction.prefetchTriggerKeys(events.keys, this.next);
      }
      this.started = now();
      if (this.next > 0 && this.isOver()) break;
      if (this.shouldRehearse()) {
        transaction.rehearsing = true;
        [this.stackTraceLimit, Error.stackTraceLimit] = [Error.stackTraceLimit, 0];
        return REHEARSAL_LIMIT_MILLISECONDS;
      }
      if (transaction.request.traces_writes) this.firstWrites.push(transaction.writeCount);
      this.logMark = logLength();
      transaction.begin();
      try {
        const result = events.call(this.next);
        if (result instanceof Promise) this.follow(result);
      } catch (thrown) {
        this.failure = failureOf(thrown);
      }
      // Promises settle between steps, and what they do belongs to this invocation.
      if (options.uses_promises || this.unsettled) return this.timeLimit();
      this.close();
    }
    return this.reply();
  }

  follow(promise) {
    const settle = (failure) => {
      if (this.unsettled === promise) [this.unsettled, this.failure] = [undefined, this.failure ?? failure];
    };
    this.unsettled = promise;
    promise.then(() => settle(), (thrown) => settle(failureOf(thrown)));
  }

  timeLimit() {
    return this.transaction.request.limit_milliseconds;
  }

  isOver() {
    const { transaction } = this;
    return this.started > this.closing || transaction.isFull || logIsFull() || transaction.postponed ||
      this.events.mustWait(this.next);
  }

  close() {
    const { transaction, failure, counters, events } = this;
    transaction.open = false;
    this.unsettled = undefined;
    this.failure = undefined;
    const outcome = transaction.postponed ? undefined : events.outcome(this.next, failure);
    if (outcome === undefined || outcome === EventOutcome.DROPPED) {
      transaction.rollBack();
      cutLog(this.logMark);
      if (outcome === undefined) return;
    } else if (events.counter) {
      (counters[events.counter] ??= [0, 0])[failure ? 1 : 0]++;
    }
    if (failure) {
      transaction.rollBack();
      this.failures.push({ index: this.next, ...failure });
    }
    this.outcomes += outcome;
    this.next++;
  }

  shouldRehearse() {
    return this.transaction.misses >= MISSES_BEFORE_REHEARSAL && this.rehearsals < REHEARSALS &&
      this.events.length - this.next > MISSES_BEFORE_REHEARSAL && rehearsalsAreSafe && !options.uses_promises;
  }

  rehearse() {
    const { transaction, events } = this;
    const end = now() + REHEARSAL_MILLISECONDS;
    for (let index = this.next; index < events.length && now() < end; index++) {
      transaction.begin();
      try {
        events.call(index);
      } catch {
        // Either it needed an unknown key, or it will fail again when it runs for real.
      }
      transaction.rollBack();
    }
    return this.endRehearsal();
  }

  endRehearsal() {
    this.rehearsals++;
    Error.stackTraceLimit = this.stackTraceLimit;
    this.transaction.endRehearsal();
    return this.timeLimit();
  }

  interrupt() {
    const rehearsing = this.transaction.rehearsing;
    // A rehearsal that hangs would do so in every batch, until the event that it hangs on has had its turn.
    rehearsalsAreSafe = !rehearsing;
    if (rehearsing) {
      this.transaction.rollBack();
      return this.endRehearsal();
    }
    if (this.transaction.open) {
      const error = `Timeout: the invocation ran for more than ${options.milliseconds / 1000} s`;
      this.failure = { error, stack: "", timed_out: true };
      this.close();
    }
    return this.reply();
  }

  reply() {
    const [tables, ...parts] = this.transaction.writes();
    const { outcomes, firstWrites: first_writes, counters, failures } = this;
    const { incidents, sends } = this.transaction;
    batch = undefined;
    return [
      { outcomes, first_writes, counters, incidents, failures, tables, sends },
      takeLog(),
      ...parts,
    ];
  }
}

export function run(request, parts) {
  setClockOffset(request.clock_offset);
  options.milliseconds = request.milliseconds;
  batch = new Batch(request, parts);
  return batch.proceed();
}

export const resume = () => batch.proceed();
export const interrupted = () => batch.interrupt();

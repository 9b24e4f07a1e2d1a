// A batch of changes to documents (see changes.py), and the `meta` that their handlers get.

import { read } from "./digits.js";
import { EventingError } from "./errors.js";
import { EventOutcome } from "./events.js";
import { BINARY, DELETED, EXPIRED, Page, PAGE_COLUMNS } from "./values.js";

// What the server says of each event.
const [RUN, OWN, WAITS, TOO_DEEP] = "rowx";

const NOT_READ = Symbol();

class Meta {
  #changes;
  #source; // where the previous version is to be found
  #previous = NOT_READ;

  constructor(changes, source, index, version) {
    const { page, transaction } = changes;
    const { keyspace, partition } = transaction.request;
    this.#changes = changes;
    this.#source = source;
    this.id = page.keys[index];
    this.cas = transaction.casOf(version);
    this.expiration = version.expiry;
    this.flags = Math.max(version.flags, 0);
    this.vb = partition;
    this.seq = page.seqs[index];
    this.datatype = version.kind === BINARY ? "binary" : "json";
    this.keyspace = { bucket_name: keyspace[0], scope_name: keyspace[1], collection_name: keyspace[2] };
    if (version.expiry !== 0 && version.kind < DELETED) this.expiry_date = new Date(version.expiry * 1000);
  }

  get previous() {
    if (this.#previous === NOT_READ) this.#previous = this.#changes.previous(this.#source);
    return this.#previous;
  }

  set previous(value) {
    Object.defineProperty(this, "previous", { value, writable: true, enumerable: true, configurable: true });
  }
}

export class Changes {
  counter = "";
  // The keys whose last change the function has not handled, since it failed or was dropped. For each:
  //   previous  the version that the function last left, or the index of the event that replaced it
  //   episode   the CAS of the first version whose invocation was dropped, if the last one was
  //   failed    whether a dead letter is outstanding
  //   waits     whether that failure is to be retried, so that later changes must wait
  #behind = new Map();
  #superseded;
  #predecessors = { first: 0, page: { keys: [] } };
  #skipped; // the outcome of the event under way, if it has no invocation
  #written; // what the batch had made of that event's document before it

  constructor(transaction, parts, options) {
    const { request } = transaction;
    this.transaction = transaction;
    this.page = new Page(parts);
    this.keys = this.page.keys;
    this.length = this.keys.length;
    this.own = transaction.table(request.collection);
    this.options = options;
    this.#superseded = new Set(request.superseded);
    const left = new Page(parts.slice(PAGE_COLUMNS));
    request.behind.forEach(([key, episode, failed], index) =>
      this.#behind.set(key, { previous: left.version(index), episode, failed, waits: false })
    );
  }

  mustWait(index) {
    return this.#behindOf(index)?.waits;
  }

  episode(index) {
    return this.#behindOf(index)?.episode;
  }

  call(index) {
    const { request } = this.transaction;
    const key = this.keys[index], behind = this.#behindOf(index);
    const treatment = request.treatments[index] ?? RUN;
    this.counter = "";
    this.#written = this.own.size === 0 ? undefined : this.own.get(key);
    if (treatment === WAITS) return this.#skip(EventOutcome.WAITS);
    // The function's own write stands in for a change that it made the function drop.
    if (treatment === OWN && !behind?.episode) return this.#skip(EventOutcome.OWN);
    const isOutdated = request.latest_only && this.#written?.isOurs;
    const version = isOutdated ? this.#written : this.page.version(index);
    if ((isOutdated && version.recursive) || !this.#isDelivered(key, version)) {
      return this.#skip(EventOutcome.IGNORED);
    }
    this.#skipped = undefined;
    this.counter = version.kind >= DELETED ? "on_delete" : "on_update";
    if (treatment === TOO_DEEP) {
      throw new EventingError(
        `This change ends a chain of ${request.max_depth} invocations, each triggered by the one before. ` +
          "Break the cycle, or raise the setting max_depth",
      );
    }
    this.transaction.triggerKey = key;
    this.transaction.trigger = version;
    const meta = new Meta(this, behind?.previous ?? index, index, version);
    if (version.kind >= DELETED) return OnDelete(meta, { expired: version.kind === EXPIRED });
    return OnUpdate(version.value, meta, version.xattrs ? userXattrs(version.xattrs) : {});
  }

  outcome(index, failure) {
    const outcome = failure ? EventOutcome.FAILED : this.#skipped ?? this.#outcomeOfSuccess(index);
    const behind = this.#behindOf(index);
    if (outcome === EventOutcome.FAILED || outcome === EventOutcome.DROPPED) {
      const next = { previous: index, ...behind };
      if (failure) {
        const waits = failure.transient || this.transaction.request.may_retry;
        Object.assign(next, { episode: undefined, failed: true, waits });
      } else {
        next.episode ||= this.page.cas[index];
      }
      this.#behind.set(this.keys[index], next);
    } else if (behind && outcome === EventOutcome.IGNORED && behind.failed) {
      behind.episode = undefined;
    } else if (behind && outcome !== EventOutcome.OWN && outcome !== EventOutcome.WAITS) {
      this.#behind.delete(this.keys[index]);
    }
    return outcome;
  }

  /** The body of a version, or of the one that the event at an index replaced. */
  previous(source) {
    if (!this.transaction.request.keeps_previous) {
      throw new EventingError('meta.previous is not kept for a function whose delivery is "latest"');
    }
    const version = typeof source === "number" ? this.#predecessor(source) : source;
    return version.kind < DELETED ? version.value : undefined;
  }

  #predecessor(index) {
    const { first, page } = this.#predecessors;
    if (index < first || index >= first + page.keys.length) {
      const [start, ...columns] = this.transaction.ask("previous", index);
      this.#predecessors = { first: start, page: new Page(columns) };
    }
    return this.#predecessors.page.version(index - this.#predecessors.first);
  }

  #behindOf(index) {
    return this.#behind.size === 0 ? undefined : this.#behind.get(this.keys[index]);
  }

  #skip(outcome) {
    this.#skipped = outcome;
  }

  #isDelivered(key, version) {
    if (this.options.hidden_keys?.test(key)) return false;
    if (version.kind >= DELETED) return globalThis.OnDelete !== undefined;
    // Among latest versions, a document that has expired is about to arrive again, as that.
    if (this.transaction.request.latest_only && !version.isLive()) return false;
    return globalThis.OnUpdate !== undefined && (version.kind !== BINARY || this.options.deliver_binary);
  }

  #outcomeOfSuccess(index) {
    if (this.own.size === 0) return EventOutcome.SUCCEEDED;
    const written = this.own.get(this.keys[index]);
    if (written === this.#written || !written?.isOurs) return EventOutcome.SUCCEEDED;
    if (this.transaction.request.latest_only) return EventOutcome.WROTE_BACK;
    const version = this.page.version(index);
    const hasExpired = version.kind < DELETED && !version.isLive();
    const isStale = this.#superseded.has(index) || this.#written?.isOurs || hasExpired;
    return isStale ? EventOutcome.DROPPED : EventOutcome.WROTE_BACK;
  }
}

function userXattrs(text) {
  return Object.fromEntries(Object.entries(read(text)).filter(([name]) => !name.startsWith("_")));
}

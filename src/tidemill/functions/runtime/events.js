// The kinds of batch; changes.js has the third. Each has `keys` and a `length`, and for the event at an index:
//
//   mustWait(index)          whether the batch has to end before it
//   call(index)              runs its entry point, having named in `counter` the statistic that it counts toward
//   episode(index)           names the requests of dropped invocations that it takes over, if any
//   outcome(index, failure)  says what became of it

import { read } from "./digits.js";
import { EventingError } from "./errors.js";
import { callbackNamed } from "./modules.js";
import { ABSENT, note, TIMERS } from "./transaction.js";
import { parse, SEPARATOR } from "./values.js";

/** See effects.py. */
export const EventOutcome = {
  SUCCEEDED: "s",
  WROTE_BACK: "b",
  FAILED: "f",
  DROPPED: "d",
  IGNORED: "i",
  OWN: "o",
  WAITS: "w",
};

class Independent {
  counter = "";

  mustWait() {
    return false;
  }

  episode() {}

  outcome(_index, failure) {
    return failure ? EventOutcome.FAILED : EventOutcome.SUCCEEDED;
  }
}

export class Timers extends Independent {
  constructor(transaction, [keys, contexts]) {
    super();
    this.transaction = transaction;
    this.keys = parse(keys);
    this.contexts = contexts.split(SEPARATOR);
    this.length = this.keys.length;
  }

  call(index) {
    const key = this.keys[index];
    this.counter = "";
    if (!this.transaction.rehearsing) {
      const timers = this.transaction.table(TIMERS);
      // An earlier callback of this batch may have cancelled or replaced it.
      if (timers.get(key)?.isOurs) return;
      if (!this.transaction.request.again) timers.set(key, ABSENT);
    }
    this.counter = "timer_callback";
    this.transaction.triggerKey = key;
    const name = key.slice(0, key.indexOf(" "));
    const callback = callbackNamed(name);
    if (typeof callback !== "function") {
      note("timer_callback_missing_counter");
      throw new EventingError(`The timer's callback ${name} no longer exists`);
    }
    return callback(this.contexts[index] ? read(this.contexts[index]) : undefined);
  }
}

export class Deploy extends Independent {
  keys = ["OnDeploy"];
  length = 1;

  constructor(transaction) {
    super();
    this.action = transaction.request.action;
  }

  call() {
    return globalThis.OnDeploy?.(this.action);
  }
}

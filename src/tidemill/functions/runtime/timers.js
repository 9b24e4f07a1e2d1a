// createTimer and cancelTimer. A timer's key is its callback's name, a space, and its reference.

import { refuseRounded, write } from "./digits.js";
import { EventingError } from "./errors.js";
import { nameOfCallback } from "./modules.js";
import { note, TIMERS, transaction } from "./transaction.js";
import { DELETED, exceeds, EXPIRED, JSON_KIND, Version } from "./values.js";

const MAX_REFERENCE_BYTES = 1024;

function keyOf(caller, callback, reference) {
  const name = typeof callback === "function" ? nameOfCallback(callback) : undefined;
  if (name === undefined) {
    throw new EventingError(`First argument to ${caller} must be a valid global function`);
  }
  if (exceeds(reference, MAX_REFERENCE_BYTES) || !reference.isWellFormed()) {
    throw new EventingError(
      `A timer's reference must be Unicode text of ${MAX_REFERENCE_BYTES} bytes at most`,
    );
  }
  refuseRounded(reference, transaction().triggerKey);
  return `${name} ${reference}`;
}

export function createTimer(callback, date, reference, context) {
  try {
    return schedule(callback, date, reference, context);
  } catch (error) {
    note("timer_create_failure");
    throw error;
  }
}

function schedule(callback, date, reference, context) {
  const running = transaction();
  if (!(date instanceof Date) || Number.isNaN(date.getTime())) {
    throw new EventingError("Second argument to createTimer must be a Date object instance");
  }
  reference ??= `${running.request.first_cas}-${Math.random().toString(36).slice(2)}`;
  if (typeof reference !== "string") {
    throw new EventingError("Third argument to createTimer must be a string (or null to generate an ID)");
  }
  const key = keyOf("createTimer", callback, reference);
  const text = write(context) ?? "";
  const limit = running.request.timer_context_size;
  if (exceeds(text, limit)) {
    note("timer_context_size_exceeded_counter");
    throw new EventingError(`The context payload size is more than the configured size:${limit} bytes`);
  }
  running.write(TIMERS, key, new Version(JSON_KIND, text, date.getTime()));
  return reference;
}

export function cancelTimer(callback, reference) {
  if (typeof reference !== "string") {
    throw new EventingError("Second argument to cancelTimer must be a string");
  }
  const key = keyOf("cancelTimer", callback, reference);
  const pending = transaction().read(TIMERS, key).kind === JSON_KIND;
  // One that is not pending may have failed, and must then not run again.
  transaction().write(TIMERS, key, new Version(pending ? DELETED : EXPIRED, ""));
  return pending;
}

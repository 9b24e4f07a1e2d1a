// The error classes that handlers can catch, and descriptions of what they fail with.

let noteIncident;

/** Name the function that counts errors for the statistics. */
export function countErrorsWith(note) {
  noteIncident = note;
}

function errorClass(name, incident) {
  const made = class extends Error {
    constructor(message) {
      super(typeof message === "object" ? JSON.stringify(message) : message);
      if (incident) noteIncident(incident);
      // Enumerable, so that JSON.stringify(error) and log(error) show them.
      Object.defineProperty(this, "message", { value: message, enumerable: true, writable: true });
      Object.defineProperty(this, "stack", {
        value: ownFrames(this.stack),
        enumerable: true,
        writable: true,
      });
    }
  };
  made.prototype.name = name;
  return Object.defineProperty(made, "name", { value: name });
}

export const KVError = errorClass("KVError", "bucket_op_exception_count");
export const N1QLError = errorClass("N1QLError", "n1ql_op_exception_count");
export const EventingError = errorClass("EventingError");
export const CurlError = errorClass("CurlError");

/** Handlers compare `message` with Couchbase's words, so the reason goes in `desc` and in the stack. */
export function explained(error, desc) {
  error.desc = desc;
  error.stack = error.stack.replace(error.message, () => `${error.message}: ${desc}`);
  return error;
}

/** A stack trace without the frames of this runtime and of the worker beneath it. */
function ownFrames(stack) {
  return `${stack}`.split("\n").filter((line) => !/^\s+at .*(tidemill:|ext:|file:|evalmachine)/.test(line))
    .join("\n");
}

const LONGEST_DESCRIPTION = 8000;

/** What was thrown, which can be any value at all, as `{error, stack}`. */
export function describe(thrown) {
  const cut = (text) => text.slice(0, LONGEST_DESCRIPTION).toWellFormed();
  try {
    if (!(thrown instanceof Error)) {
      return { error: cut(typeof thrown === "object" ? JSON.stringify(thrown) : String(thrown)), stack: "" };
    }
    const message = typeof thrown.message === "object" ? JSON.stringify(thrown.message) : thrown.message;
    const reason = thrown instanceof EventingError && thrown.desc ? `: ${thrown.desc}` : "";
    return { error: cut(`${thrown.name}: ${message}${reason}`), stack: cut(ownFrames(thrown.stack ?? "")) };
  } catch {
    return { error: "An exception that cannot be shown as text", stack: "" };
  }
}

// The sandbox's side of its border. Programs import this module as "./host.js".
// Only strings and numbers cross: any object from outside would lead to the outside's globals.

const { parse, stringify } = JSON;
let askOutside, nativeOutside, program, next;

// A stack trace's call sites are objects from outside, so nothing here may ask for them.
Object.defineProperty(Error, "prepareStackTrace", { value: undefined, writable: false, configurable: false });
Object.defineProperty(globalThis, "Error", { value: Error, writable: false, configurable: false });
delete globalThis.WebAssembly;
delete globalThis.SharedArrayBuffer;

// A time limit applies only to a script, and a script can reach only globals.
Object.defineProperty(globalThis, "__tidemill", {
  value() {
    const step = next;
    next = undefined;
    const result = step();
    return typeof result === "number" ? result : [stringify({ reply: result[0] }), ...result.slice(1)];
  },
});

export function connect(outside, native, methods) {
  askOutside = outside;
  nativeOutside = native;
  program = methods;
}

let rejections; // what promises were rejected with and nothing caught, if the program wants to know

export function watchRejections() {
  rejections = [];
}

export const watchesRejections = () => rejections !== undefined;
export const takeRejections = () => rejections?.splice(0) ?? [];

export function noteRejection(reason) {
  rejections?.push(reason);
}

export function prepare(method, header, ...parts) {
  next = () => program[method](parse(header).request, parts);
}

// An escaped backslash, a whole surrogate pair as stored text may spell it, or half of one.
const ESCAPES = /\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(\\ud[89a-f][0-9a-f]{2})/gi;

/** JSON text in which half of a surrogate pair has become U+FFFD, as it does in any UTF-8. */
export function wellFormed(json) {
  if (!json.includes("\\ud")) return json;
  return json.replace(ESCAPES, (escape, half) => half ? "\ufffd" : escape);
}

/** Call one of natives.js, which lie outside. */
export function askNative(name, ...values) {
  const request = stringify([name, ...values]);
  try {
    return parse(nativeOutside(request));
  } catch {
    throw new RangeError("Maximum call stack size exceeded"); // as in `ask`
  }
}

/** Ask the server, and wait for its answer: the header, then the other parts. */
export function ask(name, request, ...parts) {
  const header = wellFormed(stringify({ ask: name, request }));
  const answer = [];
  try {
    askOutside((part) => answer.push(part), header, ...parts);
  } catch {
    // What was thrown comes from outside. Only a full stack makes it throw.
    throw new RangeError("Maximum call stack size exceeded");
  }
  answer[0] = parse(answer[0]);
  return answer;
}

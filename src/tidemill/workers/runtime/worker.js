// A worker process. It loads one program into a context that has no Deno global, and calls its methods.
//
// A program's `program.js` exports its methods, each `(request, parts) => [reply, ...parts]`. A method can
// instead return a number of milliseconds: then pending promises settle and `resume` is called with that
// time limit. When a limit strikes, `interrupted` is called. Both of those return as any method does.

import { setImmediate } from "node:timers/promises";
import vm from "node:vm";
import { callNative, loadHashes } from "./natives.js";
import { receive, send } from "./wire.js";

const RECOVERY_MILLISECONDS = 10_000;
const QUESTION_MILLISECONDS = 100;
const TIMED_OUT_STATUS = 124;

// DevTools sees only the main context, so code that is being debugged runs there, with no time limits.
const debugging = Deno.args.includes("debug");
const context = debugging
  ? undefined
  : vm.createContext(vm.constants.DONT_CONTEXTIFY, { microtaskMode: "afterEvaluate" });
const step = new vm.Script("__tidemill()");
const { exit } = Deno;
const now = performance.now.bind(performance);

function runScript(script, milliseconds) {
  return debugging
    ? script.runInThisContext()
    : script.runInContext(context, { timeout: Math.ceil(milliseconds) });
}

// Each module keeps the built-ins that it found, so a user's function that is named like one harms nothing.
const OWN_BUILT_INS = "const { Array, ArrayBuffer, BigInt, Boolean, Date, JSON, Map, Math, Number, Object, " +
  "Promise, Proxy, RangeError, Reflect, RegExp, Set, String, Symbol, TypeError, Uint8Array, WeakMap, " +
  "decodeURIComponent, encodeURIComponent, unescape } = globalThis;";

const sources = JSON.parse(receive()[0]);
const modules = new Map();
function moduleNamed(name) {
  if (!modules.has(name)) {
    modules.set(
      name,
      new vm.SourceTextModule(OWN_BUILT_INS + sources[name], { context, identifier: `tidemill:${name}` }),
    );
  }
  return modules.get(name);
}
const root = moduleNamed("./program.js");
await root.link(moduleNamed);
root.evaluate();
if (root.status === "errored") throw root.error;
const border = moduleNamed("./host.js");
if (border.status === "unlinked") {
  await border.link(moduleNamed);
  border.evaluate();
}
const host = border.namespace;
for (const name of ["Deno", "process"]) delete globalThis[name];

addEventListener("unhandledrejection", (event) => {
  event.preventDefault();
  host.noteRejection(event.reason);
});

function copyOfStrings(parts) {
  const copy = [];
  for (let index = 0; index < parts.length; index++) copy.push(`${parts[index]}`);
  return copy;
}

// Should the stack run out, it does so here and not halfway through a message.
const useStack = (depth) => depth && useStack(depth - 1) + 1;

// A time limit that struck halfway through a message would garble all that follow. So no question starts
// just before the limit, and if an answer is late all the same, the worker gives up.
let lastQuestionTime = Infinity;
let asking = false;

function ask(deliver, ...parts) {
  useStack(400);
  while (now() > lastQuestionTime);
  asking = true;
  send(copyOfStrings(parts));
  const answer = receive();
  asking = false;
  for (const part of answer) deliver(part);
}

host.connect(ask, (request) => callNative(`${request}`), root.namespace);

const timedOut = (error) => error?.code === "ERR_SCRIPT_EXECUTION_TIMEOUT";

async function call(method, milliseconds, message) {
  for (;;) {
    // Only a turn of the event loop reports the rejections that nothing caught. One comes before the first
    // step too, so that what earlier calls left is not blamed on this one.
    if (debugging || host.watchesRejections()) await setImmediate();
    try {
      if (!debugging) lastQuestionTime = now() + milliseconds - QUESTION_MILLISECONDS;
      host.prepare(method, ...message);
      const result = runScript(step, milliseconds);
      if (typeof result !== "number") return copyOfStrings(result);
      [method, milliseconds] = ["resume", result];
    } catch (error) {
      if (asking) exit(TIMED_OUT_STATUS);
      if (!timedOut(error) || method === "interrupted") throw error;
      [method, milliseconds] = ["interrupted", RECOVERY_MILLISECONDS];
    }
    message = ["{}"];
  }
}

function evaluate(filename, milliseconds, source) {
  if (source.includes("subtle")) loadHashes();
  try {
    runScript(new vm.Script(source, { filename }), milliseconds);
    return [JSON.stringify({ reply: null })];
  } catch (error) {
    return [JSON.stringify({ reply: `${error}` })];
  }
}

for (;;) {
  const message = receive();
  const { method, milliseconds, request } = JSON.parse(message[0]);
  send(
    method === "evaluate"
      ? evaluate(request, milliseconds, message[1])
      : await call(method, milliseconds, message),
  );
}

// A worker process. It loads one program into a context that has no Deno global, and calls its methods.
//
// A program's `program.js` exports its methods, each `(request, parts) => [reply, ...parts]`. A method can
// instead return a number of milliseconds: then pending promises settle and `resume` is called with that
// time limit. When a limit strikes, `interrupted` is called. Both of those return as any method does.

import vm from "node:vm";
import { receive, send } from "./wire.js";

const RECOVERY_MILLISECONDS = 10_000;
const QUESTION_MILLISECONDS = 100;
const TIMED_OUT_STATUS = 124;

const context = vm.createContext(vm.constants.DONT_CONTEXTIFY, { microtaskMode: "afterEvaluate" });
const step = new vm.Script("__tidemill()");
const debugging = Deno.args.includes("debug");

const sources = JSON.parse(receive()[0]);
const modules = new Map();
function moduleNamed(name) {
  if (!modules.has(name)) {
    modules.set(name, new vm.SourceTextModule(sources[name], { context, identifier: `tidemill:${name}` }));
  }
  return modules.get(name);
}
const root = moduleNamed("./program.js");
await root.link(moduleNamed);
root.evaluate();
if (root.status === "errored") throw root.error;
const host = moduleNamed("./host.js").namespace;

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

host.connect((deliver, ...parts) => {
  useStack(400);
  while (performance.now() > lastQuestionTime);
  asking = true;
  send(copyOfStrings(parts));
  const answer = receive();
  asking = false;
  for (const part of answer) deliver(part);
}, root.namespace);

const limit = (milliseconds) => debugging ? {} : { timeout: Math.ceil(milliseconds) };
const timedOut = (error) => error?.code === "ERR_SCRIPT_EXECUTION_TIMEOUT";

function call(method, milliseconds, message) {
  for (;;) {
    try {
      if (!debugging) lastQuestionTime = performance.now() + milliseconds - QUESTION_MILLISECONDS;
      host.prepare(method, ...message);
      const result = step.runInContext(context, limit(milliseconds));
      if (typeof result !== "number") return copyOfStrings(result);
      [method, milliseconds] = ["resume", result];
    } catch (error) {
      if (asking) Deno.exit(TIMED_OUT_STATUS);
      if (!timedOut(error) || method === "interrupted") throw error;
      [method, milliseconds] = ["interrupted", RECOVERY_MILLISECONDS];
    }
    message = ["{}"];
  }
}

function evaluate(filename, milliseconds, source) {
  try {
    vm.runInContext(source, context, { filename, ...limit(milliseconds) });
    return [JSON.stringify({ reply: null })];
  } catch (error) {
    return [JSON.stringify({ reply: `${error}` })];
  }
}

for (;;) {
  const message = receive();
  const { method, milliseconds, request } = JSON.parse(message[0]);
  send(
    method === "evaluate" ? evaluate(request, milliseconds, message[1]) : call(method, milliseconds, message),
  );
}

// The worker's program for one map or reduce function.
//
// `map` and `reduce` each work through many items until their slice of time is over, and reply with how far
// they came. Each item thus has the whole time limit, and the one that overruns it is known.

import "./host.js";
import { startMapping } from "./map.js";
import { neededFields, needsMetadata } from "./needs.js";
import { startReducing } from "./reduce.js";

const { now } = Date;
const functionsInScope = () => Object.values(globalThis).filter((value) => typeof value === "function");
const builtIn = new Set(functionsInScope());

let userFunction, task, seconds;

/** Take up the function that the user's source evaluated to. Replies with what is wrong, or null. */
export function adopt() {
  userFunction = globalThis.__function;
  delete globalThis.__function;
  if (typeof userFunction !== "function") return ["the source is not a function"];
  // Of several named functions the first would be taken, though it may be only a helper.
  if (userFunction.name !== "__function" && functionsInScope().some((found) => !builtIn.has(found))) {
    return ["the source must be one function, with its helpers inside it"];
  }
  return [userFunction[Symbol.toStringTag] ? "it cannot be async or a generator" : null];
}

function run(start, request, parts) {
  task = undefined;
  task = start(userFunction, request, parts);
  seconds = request.seconds;
  const end = now() + request.slice;
  while (task.step() && now() < end);
  return task.reply();
}

export const inspect = () => [{ metadata: needsMetadata(userFunction), fields: neededFields(userFunction) }];
export const map = (request, parts) => run(startMapping, request, parts);
export const reduce = (request, parts) => run(startReducing, request, parts);

export function interrupted() {
  task.stop(`The code ran past its time limit of ${seconds} s`);
  return task.reply();
}

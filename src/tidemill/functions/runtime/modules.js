// Handlers that are modules; functions/modules.py turns them into calls of `__tidemill_module`.
//
// How events are batched, rehearsed and spread over workers must not show in results. So every invocation finds
// the top level of the user's files as loading left it: data is frozen, and what cannot be is put back.

import { describe } from "./errors.js";

const ENTRY_POINTS = ["OnUpdate", "OnDelete", "OnDeploy"];

let loaded, failure;
let callbacks, callbackNames;
let watchesCollections = false;
const restores = []; // to call before each invocation
const changed = new Map(); // the Maps and Sets that an invocation has changed, each with its restore

Object.defineProperty(globalThis, "__tidemill_module", {
  value: (body) => void body().then((module) => loaded = module, (thrown) => failure = describe(thrown)),
});

/** Take over the module that has been evaluated. Replies with why it did not load, or with null. */
export function adopt() {
  if (!loaded) {
    return [failure ?? { error: "Its top level waits for a promise that never settles", stack: "" }];
  }
  protect(loaded.values);
  if (loaded.restore) restores.push(loaded.restore);
  const functions = loaded.callbacks.filter(([, value]) => typeof value === "function");
  callbacks = new Map(functions.map(([name, value]) => [name, startingAfresh(value)]));
  // An exported name comes last, and so is the one that timers are stored under.
  callbackNames = new Map([...functions, ...loaded.exports].map(([name, value]) => [value, name]));
  for (const [name] of loaded.exports.filter(([name]) => ENTRY_POINTS.includes(name))) {
    if (!callbacks.has(name)) return [{ error: `The export ${name} is not a function`, stack: "" }];
    globalThis[name] = callbacks.get(name);
  }
  return [null];
}

/** The name that a timer with this callback is stored under, if the function can be found again by one. */
export function nameOfCallback(callback) {
  if (callbackNames) return callbackNames.get(callback);
  return globalThis[callback.name] === callback ? callback.name : undefined;
}

export const callbackNamed = (name) => callbacks ? callbacks.get(name) : globalThis[name];

function startingAfresh(handler) {
  if (restores.length === 0 && !watchesCollections) return handler;
  return (...values) => {
    if (changed.size > 0) {
      for (const restore of changed.values()) restore();
      changed.clear();
    }
    for (const restore of restores) restore();
    return handler(...values);
  };
}

/** Packages keep caches in their objects, so what has methods or a class from elsewhere is left alone. */
function protect(values) {
  const classes = new Set(values.filter((value) => typeof value === "function"));
  const seen = new Set(values);
  for (const value of seen) {
    if (value === null || typeof value !== "object" && !classes.has(value)) continue;
    let members;
    if (value instanceof RegExp) {
      if (value.global || value.sticky) restores.push(() => value.lastIndex = 0);
      continue;
    } else if (value instanceof Map || value instanceof Set) {
      restoreWhenChanged(value);
      members = value.values();
    } else {
      const prototype = Object.getPrototypeOf(value);
      const isPlain = prototype === Object.prototype || prototype === null;
      const isOwn = classes.has(value) ? isClass(value) : classes.has(prototype?.constructor);
      if (!isPlain && !isOwn && !Array.isArray(value)) continue;
      members = Object.values(Object.getOwnPropertyDescriptors(value)).map((property) => property.value);
      if (isPlain && members.some((member) => typeof member === "function")) continue;
      Object.freeze(value);
    }
    for (const member of members) seen.add(member);
  }
}

const isClass = (value) => Object.getOwnPropertyDescriptor(value, "prototype")?.writable === false;

function restoreWhenChanged(collection) {
  const { prototype } = collection instanceof Map ? Map : Set;
  const put = prototype.set ?? prototype.add;
  let entries;
  watchesCollections = true;
  const restore = () => {
    prototype.clear.call(collection);
    for (const [key, value] of entries) put.call(collection, key, value);
  };
  for (const name of ["set", "add", "delete", "clear", "getOrInsert", "getOrInsertComputed"]) {
    const method = collection[name];
    if (method === undefined || !Object.isExtensible(collection)) continue;
    Object.defineProperty(collection, name, {
      value(...values) {
        entries ??= [...prototype.entries.call(collection)];
        changed.set(collection, restore);
        return method.apply(this, values);
      },
    });
  }
}

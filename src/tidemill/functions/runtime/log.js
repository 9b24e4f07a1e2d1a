// log(). Lines are collected for the batch, and stored with its commit.

import { transaction } from "./transaction.js";
import { stringify } from "./values.js";

const LONGEST_LINE = 1 << 16;
const BATCH_CHARACTERS = 8 << 20;

let lines = "";
let stampTime, stamp;

function show(value) {
  // Our own error classes have an enumerable message, and show as JSON.
  if (value instanceof Error && !Object.keys(value).includes("message")) return stringify(`${value}`);
  try {
    return stringify(value) ?? "undefined";
  } catch {
    return stringify(String(value));
  }
}

export function log(...values) {
  if (transaction().rehearsing || lines.length > 2 * BATCH_CHARACTERS) return;
  const now = Date.now();
  if (now !== stampTime) {
    [stampTime, stamp] = [now, `${new Date(now).toISOString().slice(0, -1)}+00:00 [INFO] `];
  }
  let line = stamp;
  for (const value of values) line += `${show(value)} `;
  if (line.length > LONGEST_LINE) {
    line = `${line.slice(0, LONGEST_LINE)}… (cut from ${line.length} characters)`;
  }
  lines += `${line}\n`;
  if (lines.length > 2 * BATCH_CHARACTERS) {
    lines += `${stamp}"This invocation's further lines are dropped" \n`;
  }
}

export const logIsFull = () => lines.length > BATCH_CHARACTERS;

export const logLength = () => lines.length;

export function cutLog(length) {
  lines = lines.slice(0, length);
}

export function takeLog() {
  const taken = lines;
  lines = "";
  return taken;
}

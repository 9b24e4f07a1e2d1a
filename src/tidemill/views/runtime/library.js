// The globals that view code can use, other than `emit`, and helpers for what such code returns and throws.

import { wellFormed } from "./host.js";

const MAX_LOG_LINES = 100;
const MAX_TEXT_LENGTH = 1000;

const { stringify } = JSON;
const { isFinite } = Number;
let logged = [];

globalThis.sum = (values) => {
  let total = 0;
  for (const value of Object.values(values)) total += value;
  return total;
};

globalThis.dateToArray = (value) => {
  const date = new Date(value);
  if (Number.isNaN(date.getTime())) return null;
  const day = [date.getUTCFullYear(), date.getUTCMonth() + 1, date.getUTCDate()];
  return [...day, date.getUTCHours(), date.getUTCMinutes(), date.getUTCSeconds()];
};

globalThis.decodeBase64 = (text) => {
  if (typeof text !== "string" || text.length % 4) {
    throw new TypeError("decodeBase64 needs a string whose length is a multiple of 4");
  }
  return Array.from(Uint8Array.fromBase64(text));
};

globalThis.log = (value) => {
  if (logged.length < MAX_LOG_LINES) logged.push(clipped(typeof value === "string" ? value : toJson(value)));
};

export const logLength = () => logged.length;
export const cutLog = (length) => logged.splice(length);

export function takeLog() {
  const lines = logged;
  logged = [];
  return lines;
}

const clipped = (text) => text.slice(0, MAX_TEXT_LENGTH).toWellFormed();

/** JSON text. Half of a surrogate pair, as cutting a string can leave, has no UTF-8 form. It becomes U+FFFD. */
export function toJson(value) {
  if (isFinite(value)) return `${value}`;
  return wellFormed(stringify(value) ?? "null");
}

/** Whether the text takes more than that many bytes as UTF-8. */
export function longerThan(text, bytes) {
  if (text.length * 3 <= bytes) return false;
  let size = 0;
  for (const character of text) {
    const point = character.codePointAt(0);
    size += point < 0x80 ? 1 : point < 0x800 ? 2 : point < 0x10000 ? 3 : 4;
    if (size > bytes) return true;
  }
  return false;
}

/** What was thrown, on one line and with its line number in the user's source. */
export function describe(thrown) {
  try {
    const text = thrown instanceof Error || typeof thrown === "string" ? `${thrown}` : toJson(thrown);
    const line = /[ (](?:map|reduce):(\d+):\d+/.exec(thrown?.stack ?? "")?.[1];
    return clipped(text.replace(/\s+/g, " ")) + (line ? ` (line ${line})` : "");
  } catch {
    return "Something was thrown that cannot be shown";
  }
}

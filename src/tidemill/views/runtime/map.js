// Mapping a page of documents to the rows that views/rows.py describes. Python adds the sort keys.

import { exact, forgetDigits, hasDigits, LONG_INTEGER, read, refuseRounded, write } from "./digits.js";
import { wellFormed } from "./host.js";
import { cutLog, describe, logLength, longerThan, takeLog, toJson } from "./library.js";
import { needsMetadata } from "./needs.js";

const MAX_KEY_BYTES = 4095;
const MAX_KEY_DEPTH = 64;
const MAX_VALUE_BYTES = 1 << 20;
const MAX_DOCUMENT_OUTPUT = 32 << 20;
// The reply is sent once it is this long, even if documents remain.
const REPLY_LENGTH = 4 << 20;
const BINARY = 1, DELETED = 2;

const { parse } = JSON;

// What the current document has emitted. `rowStart` is undefined between documents.
let rowStart, count, keys, rows;
// Searching a body for long integers takes as long as parsing it, so that waits until one may matter.
let digitsMatter = false;

/** Whether what was emitted may hold a rounded integer. The longest are infinite, and so written as null. */
function mayBeRounded(value, text) {
  if (typeof value === "number") return !(Math.abs(value) < 1e15);
  if (text.length >= 16 && /\d{16}/.test(text)) return true;
  return text.includes("e+") || (typeof value === "object" && value !== null && text.includes("null"));
}

globalThis.tidemill = {
  exact(holder, name) {
    digitsMatter = true;
    return exact(holder, name);
  },
};

globalThis.emit = (key, value) => {
  if (rowStart === undefined) throw new Error("emit can be called only while a document is mapped");
  const keyText = toJson(key), valueText = hasDigits() ? wellFormed(write(value) ?? "null") : toJson(value);
  digitsMatter ||= mayBeRounded(key, keyText) || mayBeRounded(value, valueText);
  refuseRounded(keyText, rowStart);
  if (longerThan(keyText, MAX_KEY_BYTES)) {
    throw new RangeError(`A key may take at most ${MAX_KEY_BYTES} bytes`);
  }
  if (keyText.length > 2 * MAX_KEY_DEPTH && deeperThan(parse(keyText), MAX_KEY_DEPTH)) {
    throw new RangeError(`A key may be nested at most ${MAX_KEY_DEPTH} deep`);
  }
  if (longerThan(valueText, MAX_VALUE_BYTES)) {
    throw new RangeError(`A value may take at most ${MAX_VALUE_BYTES} bytes`);
  }
  const ordinal = count < 10 ? count : "~".repeat(`${count}`.length - 1) + count;
  const row = `${rowStart}${ordinal}\0${keyText}\0${valueText}\n`;
  if (rows.length + row.length > MAX_DOCUMENT_OUTPUT) {
    throw new RangeError(`The rows of one document may take at most ${MAX_DOCUMENT_OUTPUT >> 20} MiB`);
  }
  rows += row;
  keys = count++ ? `${keys},${keyText}` : keyText;
};

function deeperThan(value, depth) {
  if (typeof value !== "object" || value === null) return false;
  return depth === 0 || Object.values(value).some((member) => deeperThan(member, depth - 1));
}

// deno-lint-ignore no-control-regex
const CONTROL = /[\0-\x1f]/g;
const escaped = (id) =>
  id.replace(CONTROL, (control) => `\x01${String.fromCharCode(control.charCodeAt(0) + 0x20)}`);

/** A function that gives the `meta` of a document. */
function metadata(columns, ids, kinds, partition) {
  const [seqs, cas] = columns.slice(1, 3).map((column) => column.split(","));
  const [revisions, expiries, flags] = columns.slice(3, 6).map((column) => parse(`[${column}]`));
  const xattrs = columns.at(-2).split("\x1e"), vb = `${partition}`;
  return (at, decode) => ({
    id: ids[at],
    rev: `${revisions[at]}-${cas[at]}`,
    seq: seqs[at],
    vb,
    type: typeOf(kinds[at]),
    expiration: expiries[at],
    flags: flags[at],
    xattrs: xattrs[at] ? decode(xattrs[at]) : {},
  });
}

const typeOf = (kind) => kind === BINARY ? "base64" : "json";
const withDigits = (json) => read(json, LONG_INTEGER);

export function startMapping(map, { partition, version }, columns) {
  const ids = parse(columns[0]), hasEscapes = columns[0].includes("\\");
  const kinds = parse(`[${columns[6]}]`), bodies = columns.at(-1).split("\x1e");
  const metaOf = needsMetadata(map)
    ? metadata(columns, ids, kinds, partition)
    : (at) => ({ id: ids[at], type: typeOf(kinds[at]) });
  let done = 0, stopped = false, allKeys = "", allRows = "", backReferences = "", failures = "";

  const start = () => `${hasEscapes ? escaped(ids[done]) : ids[done]}\0${version}`;

  function fail(reason) {
    failures += `${start()}\0${toJson(reason)}\n`;
    backReferences += `${start()}\0!\n`;
    done++;
  }

  function callMap(decode) {
    forgetDigits();
    count = 0, rows = "";
    if (kinds[done] >= DELETED) return;
    const body = bodies[done];
    map(kinds[done] === BINARY ? Uint8Array.fromHex(body).toBase64() : decode(body), metaOf(done, decode));
  }

  /** The first document whose digits turn out to matter is mapped again, and all later ones keep theirs. */
  function mapDocument() {
    if (!digitsMatter) {
      const lines = logLength();
      try {
        callMap(parse);
      } catch (thrown) {
        if (!digitsMatter) throw thrown;
      }
      if (!digitsMatter) return;
      cutLog(lines);
    }
    callMap(withDigits);
  }

  return {
    step() {
      const documentStart = start();
      rowStart = `\0${documentStart}`;
      try {
        mapDocument();
        rowStart = undefined;
        if (count) allKeys = allKeys ? `${allKeys},${keys}` : keys;
        allRows += rows;
        backReferences += count ? `${documentStart}\0[${keys}]\n` : `${documentStart}\0\n`;
        done++;
      } catch (thrown) {
        fail(describe(thrown));
      }
      return done < ids.length && allRows.length < REPLY_LENGTH;
    },
    stop(reason) {
      stopped = true;
      fail(reason);
    },
    reply() {
      rowStart = undefined;
      return [{ done, stopped, log: takeLog() }, `[${allKeys}]`, allRows, backReferences, failures];
    },
  };
}

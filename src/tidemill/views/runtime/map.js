// Mapping a page of documents to the rows that views/rows.py describes. Python adds the sort keys.

import { forgetDigits, hasDigits, LONG_INTEGER, read, refuseRounded, write } from "./digits.js";
import { wellFormed } from "./host.js";
import { describe, longerThan, takeLog, toJson } from "./library.js";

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

globalThis.emit = (key, value) => {
  if (rowStart === undefined) throw new Error("emit can be called only while a document is mapped");
  const keyText = toJson(key), valueText = hasDigits() ? wellFormed(write(value) ?? "null") : toJson(value);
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

export function startMapping(map, { partition, version }, columns) {
  const [idColumn, seqColumn, casColumn, revisionColumn, expiryColumn, flagsColumn, kindColumn] = columns;
  const ids = parse(idColumn), hasEscapes = idColumn.includes("\\");
  const [seqs, cas] = [seqColumn, casColumn].map((column) => column.split(","));
  const [revisions, expiries, flags, kinds] = [revisionColumn, expiryColumn, flagsColumn, kindColumn]
    .map((column) => parse(`[${column}]`));
  const [xattrs, bodies] = columns.slice(-2).map((column) => column.split("\x1e"));
  const vb = `${partition}`;
  let done = 0, stopped = false, allKeys = "", allRows = "", backReferences = "", failures = "";

  const start = () => `${hasEscapes ? escaped(ids[done]) : ids[done]}\0${version}`;

  function fail(reason) {
    failures += `${start()}\0${toJson(reason)}\n`;
    backReferences += `${start()}\0!\n`;
    done++;
  }

  function mapDocument() {
    forgetDigits();
    const binary = kinds[done] === BINARY;
    map(binary ? Uint8Array.fromHex(bodies[done]).toBase64() : read(bodies[done], LONG_INTEGER), {
      id: ids[done],
      rev: `${revisions[done]}-${cas[done]}`,
      seq: seqs[done],
      vb,
      type: binary ? "base64" : "json",
      expiration: expiries[done],
      flags: flags[done],
      xattrs: xattrs[done] ? read(xattrs[done], LONG_INTEGER) : {},
    });
  }

  return {
    step() {
      const documentStart = start();
      rowStart = `\0${documentStart}`, count = 0, rows = "";
      try {
        if (kinds[done] < DELETED) mapDocument();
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

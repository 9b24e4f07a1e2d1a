// Documents as they cross the border: text, with binary bodies in hex, joined into columns.

import { mayHaveOddNumber, read, write } from "./digits.js";
import { EventingError, KVError } from "./errors.js";

export const [JSON_KIND, BINARY, DELETED, EXPIRED] = [0, 1, 2, 3];
export const SEPARATOR = "\x1e";
export const PAGE_COLUMNS = 10;

const JSON_FLAGS = 0x02000006;
const MAX_KEY_BYTES = 250;
export const MAX_BODY_BYTES = 20 << 20;

export const { parse, stringify, rawJSON } = JSON;
// With it, a handler could store numbers that no reader can parse.
delete JSON.rawJSON;

/** A page of documents; see store/records.py. */
export class Page {
  constructor([keys, seqs, cas, _revisions, expiries, flags, kinds, _origins, xattrs, bodies]) {
    this.keys = parse(keys);
    [this.seqs, this.expiries, this.flags, this.kinds] = [seqs, expiries, flags, kinds].map((column) =>
      parse(`[${column}]`)
    );
    this.cas = cas.split(",");
    this.xattrs = xattrs.length < this.keys.length ? [] : xattrs.split(SEPARATOR);
    this.bodies = bodies.split(SEPARATOR);
  }

  version(index) {
    const { kinds, bodies, expiries, flags, xattrs, cas } = this;
    return new Version(
      kinds[index],
      bodies[index],
      expiries[index],
      flags[index],
      xattrs[index] ?? "",
      cas[index],
    );
  }
}

/** One version of a document. For a timer, `text` is the context and `expiry` the due time. */
export class Version {
  constructor(kind, text, expiry = 0, flags = -1, xattrs = null, cas = "") {
    this.kind = kind;
    this.text = text;
    this.expiry = expiry;
    this.flags = flags; // -1 for the usual flags of its kind
    this.xattrs = xattrs; // null to keep the stored system xattrs
    this.skipped = 0; // how many writes of its key before it are not sent
    this.cas = cas; // decimal text, or for a write of ours, its number within the batch
    this.recursive = false;
    this.keepsBody = false; // whether it has the stored body, which pipelines must not see again
  }

  static of(value, expiry = 0) {
    if (value instanceof ArrayBuffer) {
      if (value.byteLength > MAX_BODY_BYTES) throw tooBig();
      return new Version(BINARY, new Uint8Array(value).toHex(), expiry);
    }
    const text = jsonOf(value);
    if (exceeds(text, MAX_BODY_BYTES)) throw tooBig();
    return new Version(JSON_KIND, text, expiry);
  }

  get isOurs() {
    return typeof this.cas === "number";
  }

  /** Whether it is a new JSON body and nothing more. */
  get isPlain() {
    return this.kind === JSON_KIND && this.expiry === 0 && this.flags === -1 && this.xattrs === null &&
      !this.recursive && !this.keepsBody;
  }

  /** A fresh copy of the body. */
  get value() {
    return this.kind === JSON_KIND ? read(this.text) : Uint8Array.fromHex(this.text).buffer;
  }

  /** Say that it was made from that version, by a change that may have left the body alone. */
  derivedFrom(old) {
    this.keepsBody = this.text === old.text && (!old.isOurs || old.keepsBody);
    return this;
  }

  /** Take over what a new body does not name. */
  inherit(old, { expiry }) {
    if (expiry) this.expiry = old.expiry;
    if (this.kind === old.kind && !(old.kind === JSON_KIND && old.flags === JSON_FLAGS)) {
      this.flags = old.flags;
    }
    this.xattrs = old.xattrs || null;
  }

  isLive() {
    return this.kind < DELETED && (this.expiry === 0 || this.expiry * 1000 > Date.now());
  }
}

/** For an edit that leaves all other members as they are, whatever their numbers. */
export function parseVerbatim(text) {
  if (!mayHaveOddNumber(text)) return parse(text);
  return parse(
    text,
    (_, value, { source }) => typeof value === "number" && `${value}` !== source ? rawJSON(source) : value,
  );
}

/** The xattrs that outlive a replacement of the body, with any others added. */
export function systemXattrs(text, others = "") {
  const kept = Object.entries(parseVerbatim(text || "{}")).filter(([name]) => name.startsWith("_"));
  return kept.length ? stringify({ ...Object.fromEntries(kept), ...parseVerbatim(others || "{}") }) : others;
}

function tooBig() {
  return new KVError({
    code: 4,
    name: "LCB_E2BIG",
    desc: `A document may have ${MAX_BODY_BYTES} bytes at most`,
  });
}

export function jsonOf(value) {
  const text = write(value);
  if (text === undefined) {
    throw new EventingError(`Invalid data type for value - "${typeof value}" is not a valid type`);
  }
  return text;
}

/** Whether the text has more than so many bytes in UTF-8. */
export function exceeds(text, limit) {
  return text.length * 3 > limit && (text.length > limit || utf8(text).length > limit);
}

/** Text as UTF-8, one character for each byte. */
export function utf8(text) {
  return /[^\0-\x7f]/.test(text) ? unescape(encodeURIComponent(text.toWellFormed())) : text;
}

export function checkKey(key) {
  if (key === "" || exceeds(key, MAX_KEY_BYTES) || key.includes("\0") || !key.isWellFormed()) {
    const desc = `A key must be 1 to ${MAX_KEY_BYTES} bytes of Unicode text without U+0000`;
    throw new KVError({ code: 203, name: "LCB_ERR_INVALID_ARGUMENT", desc });
  }
}

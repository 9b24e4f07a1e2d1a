// Text codecs and structuredClone, and what the other Web APIs share. See workers/runtime/natives.js.

import { askNative } from "./host.js";
import { utf8 } from "./values.js";

export class DOMException extends Error {
  constructor(message = "", name = "Error") {
    super(message);
    Object.defineProperty(this, "name", { value: name });
  }
}

export function native(name, ...values) {
  const { result, error, message } = askNative(name, ...values);
  if (error === undefined) return result;
  const Class = { TypeError, RangeError }[error];
  throw Class ? new Class(message) : new DOMException(message, error);
}

export function bytesOf(source) {
  if (source instanceof ArrayBuffer) return new Uint8Array(source);
  if (ArrayBuffer.isView(source)) return new Uint8Array(source.buffer, source.byteOffset, source.byteLength);
  throw new TypeError("Expected an ArrayBuffer, a typed array or a DataView");
}

export const atob = (text) => native("atob", `${text}`);
export const btoa = (text) => native("btoa", `${text}`);

export class TextEncoder {
  get encoding() {
    return "utf-8";
  }

  encode(input = "") {
    const text = utf8(`${input}`);
    const bytes = new Uint8Array(text.length);
    for (let index = 0; index < text.length; index++) bytes[index] = text.charCodeAt(index);
    return bytes;
  }

  encodeInto(input, destination) {
    const bytes = this.encode(input);
    let written = Math.min(bytes.length, destination.length);
    while (bytes[written] >> 6 === 2) written--; // never end inside a character
    const whole = bytes.subarray(0, written);
    destination.set(whole);
    return { read: new TextDecoder("utf-8", { ignoreBOM: true }).decode(whole).length, written };
  }
}

let decoders = 0;

export class TextDecoder {
  #id = decoders++;

  constructor(label = "utf-8", { fatal = false, ignoreBOM = false } = {}) {
    Object.assign(this, { encoding: native("encodingOf", `${label}`), fatal, ignoreBOM });
  }

  decode(input = new Uint8Array(), { stream = false } = {}) {
    const { encoding, fatal, ignoreBOM } = this;
    return native("decode", this.#id, encoding, { fatal, ignoreBOM }, bytesOf(input).toBase64(), !!stream);
  }
}

const ERRORS = { EvalError, RangeError, ReferenceError, SyntaxError, TypeError, URIError };

export function structuredClone(root, { transfer = [] } = {}) {
  const copies = new Map();

  function clone(value) {
    if (typeof value === "function" || typeof value === "symbol") throw cannotClone(typeof value);
    if (value === null || typeof value !== "object") return value;
    if (copies.has(value)) return copies.get(value);
    const kind = Object.prototype.toString.call(value).slice(8, -1);
    const copy = emptyCopy(value, kind);
    copies.set(value, copy);
    if (kind === "Map") value.forEach((member, key) => copy.set(clone(key), clone(member)));
    else if (kind === "Set") value.forEach((member) => copy.add(clone(member)));
    else if (kind === "Error" && "cause" in value) copy.cause = clone(value.cause);
    else if (kind === "Object" || kind === "Array") {
      for (const key of Object.keys(value)) {
        // Assigning would take a field called __proto__ for the prototype.
        const field = { value: clone(value[key]), writable: true, enumerable: true, configurable: true };
        Object.defineProperty(copy, key, field);
      }
    }
    return copy;
  }

  function emptyCopy(value, kind) {
    if (ArrayBuffer.isView(value)) {
      return new globalThis[kind](clone(value.buffer), value.byteOffset, value.length ?? value.byteLength);
    }
    switch (kind) {
      case "Object":
        return {};
      case "Array":
        return new Array(value.length);
      case "Map":
        return new Map();
      case "Set":
        return new Set();
      case "Date":
        return new Date(value.getTime());
      case "RegExp":
        return new RegExp(value.source, value.flags);
      case "ArrayBuffer":
        return value.slice(0);
      case "Boolean":
      case "Number":
      case "String":
      case "BigInt":
        return Object(value.valueOf());
      case "Error":
        return Object.defineProperty(new (ERRORS[value.name] ?? Error)(value.message), "stack", {
          value: value.stack,
        });
    }
    throw cannotClone(kind);
  }

  const copy = clone(root);
  for (const buffer of transfer) buffer.transfer();
  return copy;
}

const cannotClone = (kind) => new DOMException(`A ${kind} could not be cloned`, "DataCloneError");

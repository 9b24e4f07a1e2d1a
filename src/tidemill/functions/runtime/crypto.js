// The part of Web Crypto that handlers get: random values, UUIDs, digests and HMAC.

import { bytesOf, DOMException, native } from "./web.js";

const HASHES = { "SHA-1": "sha1", "SHA-256": "sha256", "SHA-384": "sha384", "SHA-512": "sha512" };
const MAX_RANDOM_BYTES = 65_536;

const secrets = new WeakMap(); // each key's bytes, as base64

const nameOf = (algorithm) => `${algorithm?.name ?? algorithm}`.toUpperCase();

function supported(name, known) {
  if (known.includes(name)) return name;
  throw new DOMException(`${name} is not supported: use ${known.join(" or ")}`, "NotSupportedError");
}

const hashName = (algorithm) => supported(nameOf(algorithm), Object.keys(HASHES));

function hmac(usage, algorithm, key, data) {
  supported(nameOf(algorithm), ["HMAC"]);
  if (!secrets.has(key)) throw new TypeError("The key must come from crypto.subtle.importKey");
  if (!key.usages.includes(usage)) throw new DOMException(`The key may not ${usage}`, "InvalidAccessError");
  const hash = HASHES[key.algorithm.hash.name];
  return Uint8Array.fromBase64(native("hmac", hash, secrets.get(key), bytesOf(data).toBase64()));
}

const operations = {
  digest(algorithm, data) {
    const digest = native("digest", HASHES[hashName(algorithm)], bytesOf(data).toBase64());
    return Uint8Array.fromBase64(digest).buffer;
  },

  importKey(format, data, algorithm, extractable, usages) {
    supported(format, ["raw"]);
    const name = supported(nameOf(algorithm), ["HMAC"]), bytes = bytesOf(data);
    if (bytes.length === 0) throw new DOMException("The key is empty", "DataError");
    const details = { name, hash: { name: hashName(algorithm.hash) }, length: 8 * bytes.length };
    const key = Object.freeze({ type: "secret", extractable, algorithm: details, usages: [...usages] });
    secrets.set(key, bytes.toBase64());
    return key;
  },

  sign: (algorithm, key, data) => hmac("sign", algorithm, key, data).buffer,

  verify(algorithm, key, signature, data) {
    const expected = hmac("verify", algorithm, key, data), given = bytesOf(signature);
    // Every byte is compared, so that the time taken does not tell how many were right.
    return expected.reduce((sum, byte, at) => sum | byte ^ given[at], expected.length ^ given.length) === 0;
  },
};

export const crypto = {
  randomUUID: () => native("randomUUID"),

  getRandomValues(array) {
    if (!ArrayBuffer.isView(array) || !/int/i.test(array[Symbol.toStringTag])) {
      throw new DOMException("getRandomValues fills a typed array of integers", "TypeMismatchError");
    }
    if (array.byteLength > MAX_RANDOM_BYTES) {
      throw new DOMException(`At most ${MAX_RANDOM_BYTES} bytes can be filled at once`, "QuotaExceededError");
    }
    bytesOf(array).setFromBase64(native("randomBytes", array.byteLength));
    return array;
  },

  subtle: Object.fromEntries(
    Object.entries(operations).map(([name, run]) => [name, (...values) => Promise.try(run, ...values)]),
  ),
};

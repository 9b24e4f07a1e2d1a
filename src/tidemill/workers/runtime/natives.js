// What Deno does for the Web APIs inside the context. Arguments and results are JSON, with bytes as base64.

const { Deno, process } = globalThis;
let nodeCrypto;

/** This is a good part of a worker's start, and few need it. Call it only while no user's code runs. */
export function loadHashes() {
  globalThis.Deno = Deno; // which it reads as it loads
  try {
    nodeCrypto ??= process.getBuiltinModule("node:crypto");
  } finally {
    delete globalThis.Deno;
  }
}

function hashing() {
  if (!nodeCrypto) throw new TypeError("crypto.subtle works only in code that has the word subtle");
  return nodeCrypto;
}

const { atob, btoa, crypto, TextDecoder, URL, URLSearchParams } = globalThis;
const { parse, stringify } = JSON;
const bytes = (base64) => Uint8Array.fromBase64(base64);

const URL_PARTS = "href origin protocol username password host hostname port pathname search hash".split(" ");
const partsOf = (url) => Object.fromEntries(URL_PARTS.map((part) => [part, url[part]]));

const decoders = new Map(); // those in the middle of a stream

const NATIVES = {
  atob: (text) => atob(text),
  btoa: (text) => btoa(text),
  parseUrl: (url, base) => partsOf(new URL(url, base ?? undefined)),
  editUrl(href, part, value) {
    const url = new URL(href);
    if (URL_PARTS.includes(part)) url[part] = value;
    return partsOf(url);
  },
  parseQuery: (text) => [...new URLSearchParams(text)],
  formatQuery: (pairs) => `${new URLSearchParams(pairs)}`,
  encodingOf: (label) => new TextDecoder(label).encoding,
  decode(id, encoding, options, data, stream) {
    const decoder = decoders.get(id) ?? new TextDecoder(encoding, options);
    decoders.delete(id);
    const text = decoder.decode(bytes(data), { stream });
    if (stream) decoders.set(id, decoder);
    return text;
  },
  randomBytes: (count) => crypto.getRandomValues(new Uint8Array(count)).toBase64(),
  randomUUID: () => crypto.randomUUID(),
  digest: (hash, data) => hashing().createHash(hash).update(bytes(data)).digest("base64"),
  hmac: (hash, key, data) => hashing().createHmac(hash, bytes(key)).update(bytes(data)).digest("base64"),
};

export function callNative(request) {
  try {
    const [name, ...values] = parse(request);
    return stringify({ result: NATIVES[name](...values) });
  } catch (error) {
    return stringify({ error: `${error.name}`, message: `${error.message}` });
  }
}

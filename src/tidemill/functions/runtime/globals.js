// The Web APIs that handlers have. Like JavaScript's own globals, they can be shadowed and are not enumerable.

import { crypto } from "./crypto.js";
import { URL, URLSearchParams } from "./url.js";
import { atob, btoa, DOMException, structuredClone, TextDecoder, TextEncoder } from "./web.js";

const CLASSES = { DOMException, TextDecoder, TextEncoder, URL, URLSearchParams };

for (const [name, value] of Object.entries({ ...CLASSES, atob, btoa, crypto, structuredClone })) {
  Object.defineProperty(globalThis, name, { value, writable: true, configurable: true, enumerable: false });
}

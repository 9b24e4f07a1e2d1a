// curl() and tidemill.send(). The server makes the request, and alone knows the binding's credentials.

import { read, refuseRounded, write } from "./digits.js";
import { CurlError } from "./errors.js";
import { wellFormed } from "./host.js";
import { transaction } from "./transaction.js";
import { exceeds, MAX_BODY_BYTES } from "./values.js";

const METHODS = ["GET", "POST", "PUT", "PATCH", "HEAD", "DELETE"];

const aliases = new WeakMap();

/** The object that a URL alias names. */
export function urlBinding(alias) {
  const binding = Object.freeze({});
  aliases.set(binding, alias);
  return binding;
}

function describeBody(body) {
  if (body === undefined || body === null) return ["none", ""];
  if (body instanceof ArrayBuffer) return ["binary", new Uint8Array(body).toHex()];
  return typeof body === "string" ? ["text", body] : ["object", wellFormed(write(body) ?? "null")];
}

const BODY_DECODERS = {
  none: () => null,
  text: (text) => text,
  binary: (hex) => Uint8Array.fromHex(hex).buffer,
  object(text) {
    try {
      return read(text);
    } catch (error) {
      throw new CurlError(`Unable to parse the response body as JSON: ${error.message}`);
    }
  },
};

/** The two texts of which requests.py builds a request. */
function describe(caller, method, binding, request) {
  if (!aliases.has(binding)) throw new CurlError(`The second argument to ${caller} must be a URL binding`);
  const { path, params, headers, encoding, redirect, timeout, body } = request ?? {};
  if (typeof path === "string") refuseRounded(path, transaction().triggerKey);
  const [body_type, text] = describeBody(body);
  const alias = aliases.get(binding);
  const question = { alias, method, path, params, headers, encoding, redirect, timeout, body_type };
  return [wellFormed(write(question)), text];
}

export function send(method, binding, request) {
  const [question, body] = describe("tidemill.send", method, binding, request);
  if (!METHODS.includes(method)) throw new CurlError(`The method must be one of ${METHODS.join(", ")}`);
  const isHex = request?.body instanceof ArrayBuffer;
  if (exceeds(body, isHex ? 2 * MAX_BODY_BYTES : MAX_BODY_BYTES)) {
    throw new CurlError(`The body of a send may have ${MAX_BODY_BYTES} bytes at most`);
  }
  transaction().send(question, body.toWellFormed());
}

export function curl(method, binding, request) {
  const texts = describe("curl", method, binding, request);
  const running = transaction();
  const [answer, content] = running.ask("curl", running.position(), ...texts);
  if (answer.error) throw new CurlError(answer.error);
  return { status: answer.status, headers: answer.headers, body: BODY_DECODERS[answer.body_type](content) };
}

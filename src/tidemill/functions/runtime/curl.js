// curl(). The server makes the request, and alone knows the binding's credentials.

import { CurlError } from "./errors.js";
import { wellFormed } from "./host.js";
import { transaction } from "./transaction.js";
import { parse, stringify } from "./values.js";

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
  return typeof body === "string" ? ["text", body] : ["object", wellFormed(stringify(body) ?? "null")];
}

const BODY_DECODERS = {
  none: () => null,
  text: (text) => text,
  binary: (hex) => Uint8Array.fromHex(hex).buffer,
  object(text) {
    try {
      return parse(text);
    } catch (error) {
      throw new CurlError(`Unable to parse the response body as JSON: ${error.message}`);
    }
  },
};

export function curl(method, binding, request = {}) {
  if (!aliases.has(binding)) throw new CurlError("The second argument to curl must be a URL binding");
  const running = transaction();
  const { path, params, headers, encoding, redirect, timeout, body } = request ?? {};
  const [body_type, text] = describeBody(body);
  const question = {
    alias: aliases.get(binding),
    method,
    path,
    params,
    headers,
    encoding,
    redirect,
    timeout,
  };
  const [answer, content] = running.ask(
    "curl",
    running.position(),
    wellFormed(stringify({ ...question, body_type })),
    text,
  );
  if (answer.error) throw new CurlError(answer.error);
  return { status: answer.status, headers: answer.headers, body: BODY_DECODERS[answer.body_type](content) };
}

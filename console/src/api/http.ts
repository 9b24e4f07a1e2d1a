/** Requests to the server, and the one kind of error that the replies of all its APIs become. */

import { parseExact } from "../lib/json.ts";
import { Outdated } from "../lib/merge.ts";

/** Sent to the window when the server no longer knows the session. */
export const SIGNED_OUT = "tidemill:signed-out";
export const TOKEN_KEY = "token";

type Values = Record<string, string | number | boolean | undefined>;

export interface Options {
  query?: Values;
  form?: Values;
  json?: unknown;
  body?: BodyInit;
  type?: string;
  /** The reply holds users' data, whose numbers must stay as they are. */
  exact?: boolean;
  /** The revision that must still be stored, or null if nothing may be. */
  revision?: string | null;
  signal?: AbortSignal;
}

interface Place {
  line?: number;
  column?: number;
}

export interface ElasticError {
  reason: string;
  caused_by?: { reason: string };
  processor_type?: string;
  processor_location?: string;
  property_name?: string;
}

export interface ErrorBody extends Place {
  reason?: string;
  error?: string | ElasticError;
  errors?: Array<{ msg: string } & Place> | Record<string, string>;
  description?: { line_number?: number; column_number?: number };
  /** Which of a view's two functions is at fault. */
  function?: string;
}

export class ApiError extends Error {
  readonly line?: number;
  readonly column?: number;

  constructor(readonly status: number, readonly body: ErrorBody) {
    super(reasonIn(body) ?? `The server answered with status ${status}`);
    const place = Array.isArray(body.errors) ? body.errors[0] : body;
    this.line = place.line ?? body.description?.line_number;
    this.column = place.column ?? body.description?.column_number;
  }
}

export function reasonIn({ reason, error, errors }: Omit<ErrorBody, "description">): string | undefined {
  if (typeof error === "object") return [error.reason, error.caused_by?.reason].filter(Boolean).join(": ");
  const listed = Array.isArray(errors) ? errors.map(({ msg }) => msg) : Object.values(errors ?? {});
  return reason ?? (listed.join("\n") || error);
}

/** A template tag that escapes each value as one segment of a path. */
export function path(parts: TemplateStringsArray, ...names: string[]): string {
  const dots = names.find((name) => name === "." || name === "..");
  if (dots) throw new Error(`A browser cannot put the name "${dots}" in an address`);
  return String.raw(parts, ...names.map(encodeURIComponent));
}

export async function send(method: string, address: string, options: Options = {}): Promise<Response> {
  const { query, form, json, signal, type = json === undefined ? undefined : "application/json" } = options;
  const token = localStorage.getItem(TOKEN_KEY) ?? "";
  const response = await fetch(query ? `${address}?${encoded(query)}` : address, {
    method,
    signal,
    headers: { "X-Tidemill-Token": token, ...type && { "Content-Type": type }, ...precondition(options) },
    body: options.body ?? (form ? encoded(form) : JSON.stringify(json)),
  }).catch((error) => {
    throw signal?.aborted ? error : new Error("The server cannot be reached");
  });
  if (response.ok) return response;
  const body: ErrorBody = await response.json().catch(() => ({}));
  const renewed = token !== (localStorage.getItem(TOKEN_KEY) ?? "");
  if (body.error === "signed_out" && !renewed) dispatchEvent(new Event(SIGNED_OUT));
  throw response.status === 412 ? new Outdated(reasonIn(body)) : new ApiError(response.status, body);
}

export async function request<T = void>(method: string, address: string, options: Options = {}): Promise<T> {
  return await read(await send(method, address, options), options);
}

async function read<T>(response: Response, options: Options = {}): Promise<T> {
  const text = await response.text();
  return text ? (options.exact ? parseExact : JSON.parse)(text) : undefined as T;
}

export const get = <T>(address: string, options?: Options) => request<T>("GET", address, options);

/** A definition, and the revision that a write can insist on. */
export async function getRevised<T>(address: string, options?: Options) {
  const response = await send("GET", address, options);
  return { value: await read<T>(response, options), revision: response.headers.get("ETag")! };
}

export const isMissing = (error: unknown) => error instanceof ApiError && error.status === 404;

function precondition({ revision }: Options): Record<string, string> {
  if (revision === undefined) return {};
  return revision === null ? { "If-None-Match": "*" } : { "If-Match": revision };
}

/** An id for a request, by which another can stop it. */
export const newRequestId = () => crypto.getRandomValues(new Uint32Array(3)).join("-");

function encoded(values: Values): URLSearchParams {
  const given = Object.entries(values).filter(([, value]) => value !== undefined);
  return new URLSearchParams(given.map(([name, value]) => [name, String(value)]));
}

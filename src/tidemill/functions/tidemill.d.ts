// The built-ins of Tidemill's functions, for editors. Declare a function's own aliases beside its code:
//
//     declare const orders: Bucket<Order>;
//     declare const payments: UrlBinding;

// deno-lint-ignore-file no-explicit-any

/** A bucket alias. Reading gives a fresh copy, or undefined; assigning stores; `delete` deletes. */
interface Bucket<T = any> {
  [key: string]: T | undefined;
}

/** A URL alias, for `curl` and `tidemill.send`. */
interface UrlBinding {
  readonly __urlBinding?: never;
}

interface Keyspace {
  bucket_name: string;
  scope_name: string;
  collection_name: string;
}

/** The second argument of OnUpdate, and the first of OnDelete. */
interface Meta {
  id: string;
  cas: string;
  /** Unix time in seconds, or 0 for never. */
  expiration: number;
  expiry_date?: Date;
  datatype: "json" | "binary";
  keyspace: Keyspace;
  flags: number;
  vb: number;
  seq: number;
  /** The document as this function last left it, or undefined for a new one. */
  // deno-lint-ignore no-explicit-any
  readonly previous?: any;
}

/** The second argument of OnDelete. */
interface DeleteOptions {
  expired: boolean;
}

/** The argument of OnDeploy. `delay` is the length of the pause, in milliseconds. */
interface DeployAction {
  reason: "Deploy" | "Resume";
  delay: number;
}

/** Names a document for the `couchbase.get` family. `keyspace` fills in a binding's wildcards. */
interface DocumentRef {
  id: string;
  cas?: string;
  expiry_date?: Date;
  keyspace?: Partial<Keyspace>;
}

interface AccessError {
  code: number;
  name: string;
  desc: string;
  key_not_found?: true;
  key_already_exists?: true;
  cas_mismatch?: true;
  not_number?: true;
  field_already_exists?: true;
  field_not_found?: true;
}

type AccessResult<More = unknown> =
  | { success: true; meta: { id: string; cas: string; expiry_date?: Date; datatype?: "json" | "binary" } }
    & More
  | { success: false; error: AccessError };

interface WriteOptions {
  /** Let this write trigger the function that makes it. */
  self_recursion?: boolean;
}

interface PathOptions {
  create_path?: boolean;
  xattrs?: boolean;
}

interface PathSpec {
  readonly operation: string;
}

type ValueSpecMaker = (path: string, value: unknown, options?: PathOptions) => PathSpec;

type HttpMethod = "GET" | "POST" | "PUT" | "PATCH" | "HEAD" | "DELETE";

interface CurlRequest {
  path?: string;
  params?: Record<string, unknown> | string;
  headers?: Record<string, string>;
  body?: unknown;
  encoding?: "JSON" | "FORM" | "TEXT" | "BINARY";
  redirect?: boolean;
  /** In seconds. */
  timeout?: number;
}

interface CurlResponse {
  status: number;
  /** Each value has white space around it: use `trim()`. */
  headers: Record<string, string>;
  body: any;
}

interface Rows<T = any> extends IterableIterator<T> {
  close(): void;
}

/** Append a line to the function's log, with each value as JSON. */
declare function log(...values: unknown[]): void;
/** Call a top-level function at a time. A timer with the same callback and reference is replaced. */
declare function createTimer<T>(
  callback: (context: T) => void,
  date: Date,
  reference: string | null,
  context?: T,
): string;
/** Returns whether there was such a timer. */
declare function cancelTimer(callback: (context: any) => void, reference: string): boolean;
/** Make an HTTP request. It is sent at least once, with an Idempotency-Key header. */
declare function curl(method: HttpMethod, binding: UrlBinding, request?: CurlRequest): CurlResponse;
/** Run a SQL++ statement in this invocation's transaction. Named parameters' keys include the `$`. */
declare function N1QL<T = any>(
  statement: string,
  parameters?: unknown[] | Record<string, unknown>,
  options?: object,
): Rows<T>;
declare function crc64(value: unknown): string;
declare function crc_64_go_iso(value: unknown): string;
declare function base64Encode(value: unknown): string;
declare function base64Decode(text: string): string;
declare function base64Float32ArrayEncode(numbers: number[]): string;
declare function base64Float32ArrayDecode(text: string): number[];
declare function base64Float64ArrayEncode(numbers: number[]): string;
declare function base64Float64ArrayDecode(text: string): number[];

declare class KVError extends Error {}
declare class N1QLError extends Error {}
declare class EventingError extends Error {}
declare class CurlError extends Error {}

/** A query of the Search service. Each option, such as `field` or `boost`, is a method that chains. */
interface SearchQuery {
  [option: string]: (...values: unknown[]) => SearchQuery;
}

interface SearchOptions {
  size?: number;
  from?: number;
  /** Fields, `_id` or `_score`, each with a leading `-` for descending order. */
  sort?: (string | object)[];
  fields?: string[];
}

declare const tidemill: {
  /** Store an HTTP request with the invocation. It leaves after the commit, in order, until it is accepted. */
  send(method: HttpMethod, binding: UrlBinding, request?: CurlRequest): void;
  /** The text that a number was read with, such as all the digits of a 64-bit id. */
  exact(object: object, field: string | number): string;
};

declare const couchbase: {
  SearchQuery: Record<string, (...values: unknown[]) => SearchQuery>;
  /** Searches a collection's text index. */
  searchQuery(
    keyspace: string,
    query: SearchQuery,
    options?: SearchOptions,
  ): Iterable<{ index: string; id: string; score: number; fields?: Record<string, unknown> }> & {
    close(): void;
  };
  get<T>(bucket: Bucket<T>, ref: DocumentRef, options?: { cache?: boolean }): AccessResult<{ doc: T }>;
  insert<T>(bucket: Bucket<T>, ref: DocumentRef, doc: T, options?: WriteOptions): AccessResult;
  upsert<T>(bucket: Bucket<T>, ref: DocumentRef, doc: T, options?: WriteOptions): AccessResult;
  replace<T>(bucket: Bucket<T>, ref: DocumentRef, doc: T, options?: WriteOptions): AccessResult;
  delete(bucket: Bucket, ref: DocumentRef): AccessResult;
  touch(bucket: Bucket, ref: DocumentRef): AccessResult;
  increment(bucket: Bucket, ref: DocumentRef): AccessResult<{ doc: { count: number } }>;
  decrement(bucket: Bucket, ref: DocumentRef): AccessResult<{ doc: { count: number } }>;
  lookupIn(
    bucket: Bucket,
    ref: DocumentRef,
    specs: PathSpec[],
  ): AccessResult<{ doc: { success: boolean; value?: any }[] }>;
  mutateIn(bucket: Bucket, ref: DocumentRef, specs: PathSpec[], options?: WriteOptions): AccessResult;
  LookupInSpec: { get(path: string, options?: PathOptions): PathSpec };
  MutateInSpec: {
    insert: ValueSpecMaker;
    upsert: ValueSpecMaker;
    replace: ValueSpecMaker;
    remove(path: string, options?: PathOptions): PathSpec;
    arrayAppend: ValueSpecMaker;
    arrayPrepend: ValueSpecMaker;
    arrayInsert: ValueSpecMaker;
    arrayAddUnique: ValueSpecMaker;
  };
  n1qlQuery: typeof N1QL;
  log: typeof log;
  curl: typeof curl;
  createTimer: typeof createTimer;
  cancelTimer: typeof cancelTimer;
  crc64: typeof crc64;
  crc_64_go_iso: typeof crc_64_go_iso;
  base64Encode: typeof base64Encode;
  base64Decode: typeof base64Decode;
  base64Float32ArrayEncode: typeof base64Float32ArrayEncode;
  base64Float32ArrayDecode: typeof base64Float32ArrayDecode;
  base64Float64ArrayEncode: typeof base64Float64ArrayEncode;
  base64Float64ArrayDecode: typeof base64Float64ArrayDecode;
};

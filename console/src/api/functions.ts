/** The Eventing API: functions, their lifecycle and what they leave behind. */

import type { Fields } from "../lib/json.ts";
import type { Opened } from "../lib/merge.ts";
import type { Owner } from "./dead_letters.ts";
import { get, getRevised, type Options, path, request, send } from "./http.ts";
import { ANY, type Keyspace, keyspaceIn } from "./keyspaces.ts";

/** A function may belong to a scope, and is then named by all three. */
export interface Identity {
  name: string;
  bucket?: string;
  scope?: string;
}

export interface KeyspaceNames {
  bucket_name: string;
  scope_name: string;
  collection_name: string;
}

export interface BucketBinding extends KeyspaceNames {
  alias: string;
  access: "r" | "rw";
}

export interface UrlBinding {
  value: string;
  hostname: string;
  auth_type: "no-auth" | "basic" | "bearer" | "digest";
  username?: string;
  password?: string;
  bearer_key?: string;
  signing_secret?: string;
  allow_cookies?: boolean;
  validate_ssl_certificate: boolean;
}

export interface Constant {
  value: string;
  literal: string;
}

export interface Wiring {
  source_bucket: string;
  source_scope: string;
  source_collection: string;
  metadata_bucket?: string;
  metadata_scope?: string;
  metadata_collection?: string;
  buckets?: BucketBinding[];
  curl?: UrlBinding[];
  constants?: Constant[];
}

export type Boundary = "everything" | "from_now";

export interface Settings {
  description?: string;
  dcp_stream_boundary?: Boundary;
  language?: "javascript" | "typescript";
  language_compatibility?: string;
  worker_count?: number;
  execution_timeout?: number;
  timer_context_size?: number;
  retry_attempts?: number;
  retry_backoff?: number;
  transient_retry_attempts?: number;
  delivery?: "every" | "latest";
  allow_recursion?: boolean;
  max_depth?: number;
  send_concurrency?: number;
  send_retry_seconds?: number;
  deployment_status?: boolean;
  processing_status?: boolean;
}

export interface Definition {
  appname: string;
  appcode: string;
  function_scope?: { bucket: string; scope: string };
  depcfg: Wiring;
  settings: Settings;
}

export type Step = "deploy" | "pause" | "resume" | "undeploy";

/** A function's state and figures at one moment. */
export interface Reading {
  identity: Identity;
  source: Keyspace;
  /** What its SQL++ writes to. */
  queryTargets: Keyspace[];
  /** It waits for DevTools. */
  debugging: boolean;
  state: "undeployed" | "deploying" | "deployed" | "pausing" | "paused" | "undeploying";
  error?: string;
  changes: number;
  events: number;
  failures: number;
  written: number;
  backlog: number;
  timers: number;
  /** Events that wait for a retry or a replay. */
  retries: number;
  /** Old versions that are kept until it has seen them. */
  heldVersions: number;
  deadLetters: number;
  sends: Record<"waiting" | "lagSeconds" | "accepted" | "failedAttempts" | "givenUp", number>;
}

export interface Timer {
  callback: string;
  reference: string;
  due?: number;
  context?: unknown;
}

/** A request in the outbox. Times are in seconds. */
export interface Send {
  id: string;
  key: string;
  binding: string;
  method: string;
  path: string;
  created_at: number;
  attempts: number;
  error: string;
  next_attempt_at: number | null;
}

export interface Outcome {
  invoked: boolean;
  failure: { error: string; stack: string } | null;
  writes: { keyspace: string; id: string; doc?: unknown; deleted?: true }[];
  timers: Timer[];
  requests: ({ method: string; url: string } & Fields)[];
  sends: Outcome["requests"];
  log: string[];
}

interface Status {
  name: string;
  function_scope: Definition["function_scope"];
  composite_status: Reading["state"];
  source: Keyspace;
  query_targets: Keyspace[];
  debugging: boolean;
  error?: string;
}

interface Stats {
  function_name: string;
  function_scope: Definition["function_scope"];
  events_remaining: Record<string, number>;
  execution_stats: Record<string, number>;
  failure_stats: Record<string, number>;
  history: { held_versions: number };
}

const SERVICE = "/_p/event";
const API = `${SERVICE}/api/v1`;

export const identityOf = ({ appname, function_scope }: Pick<Definition, "appname" | "function_scope">) =>
  ({ name: appname, ...function_scope?.bucket !== ANY && function_scope }) as Identity;

export const titleOf = ({ name, bucket, scope }: Identity) => bucket ? `${bucket}/${scope}/${name}` : name;

export const sourceOf = ({ source_bucket, source_scope, source_collection }: Wiring) =>
  keyspaceIn({ bucket: source_bucket, scope: source_scope, collection: source_collection });

export const targetOf = ({ bucket_name, scope_name, collection_name }: KeyspaceNames) =>
  keyspaceIn({ bucket: bucket_name, scope: scope_name, collection: collection_name });

export const asSource = ({ bucket, scope, collection }: Keyspace) => ({
  source_bucket: bucket,
  source_scope: scope,
  source_collection: collection,
});

export const asTarget = ({ bucket, scope, collection }: Keyspace): KeyspaceNames => ({
  bucket_name: bucket,
  scope_name: scope,
  collection_name: collection,
});

function call<T = void>(method: string, { name, bucket, scope }: Identity, tail = "", options: Options = {}) {
  const query = { ...options.query, bucket, scope };
  return request<T>(method, API + path`/functions/${name}` + tail, { ...options, query });
}

export const listFunctions = () => get<Definition[]>(`${API}/functions`);

export const getFunction = (identity: Identity) => call<Definition>("GET", identity);

/** Some fields of a definition, to edit. A deployed function takes up a change at once, and keeps its place. */
export async function openFunction<K extends keyof Definition>(
  { name, ...query }: Identity,
  ...fields: K[]
): Promise<Opened<Pick<Definition, K>>> {
  const { value, revision } = await getRevised<Definition>(API + path`/functions/${name}`, { query });
  const stateless = withoutState(value),
    store = value.settings.processing_status ? deployInPlace : saveFunction;
  return {
    value: Object.fromEntries(fields.map((field) => [field, stateless[field]])) as Pick<Definition, K>,
    write: (edited) => store({ ...stateless, ...edited }, revision),
  };
}

export const deleteFunction = (identity: Identity) => call("DELETE", identity);

/** Storing the result leaves the function in the state that it is in. */
export const withoutState = (definition: Definition): Definition => ({
  ...definition,
  settings: { ...definition?.settings, deployment_status: undefined, processing_status: undefined },
});

export const saveFunction = (definition: Definition, revision?: string | null) =>
  call("POST", identityOf(definition), "", { json: withoutState(definition), revision });

/** Store a definition and run it. A deployed function carries on from where it is. */
export const deployInPlace = (json: Definition, revision?: string | null) =>
  call("PUT", identityOf(json), "", { json, revision });

export const saveSettings = (identity: Identity, json: Settings) =>
  call("POST", identity, "/settings", { json });

export const takeStep = (identity: Identity, step: Step) => call("POST", identity, `/${step}`);

export const importFunctions = (json: unknown[]) =>
  request<{ code: number; info: string }[]>("POST", `${API}/import`, { json });

/** The readings of all functions, by title. */
export async function readFunctions(): Promise<Map<string, Reading>> {
  const [{ apps }, stats] = await Promise.all([
    get<{ apps: Status[] }>(`${API}/status`),
    get<Stats[]>(`${API}/stats`),
  ]);
  const title = (appname: string, { function_scope }: Status | Stats) =>
    titleOf(identityOf({ appname, function_scope }));
  const statsByTitle = new Map(stats.map((each) => [title(each.function_name, each), each]));
  return new Map(apps.flatMap((status) => {
    const name = title(status.name, status), found = statsByTitle.get(name);
    return found ? [[name, reading(status, found)]] : [];
  }));
}

function reading(status: Status, stats: Stats): Reading {
  const { events_remaining, execution_stats: done, failure_stats } = stats;
  const changes = done.dcp_mutation_msg_counter + done.dcp_delete_msg_counter;
  return {
    identity: identityOf({ appname: status.name, function_scope: status.function_scope }),
    source: status.source,
    queryTargets: status.query_targets,
    debugging: status.debugging,
    state: status.composite_status,
    error: status.error,
    changes,
    events: changes + done.timer_msg_counter,
    failures: done.on_update_failure + done.on_delete_failure + done.timer_callback_failure,
    written: done.documents_written,
    backlog: events_remaining.dcp_backlog,
    timers: events_remaining.timers,
    retries: events_remaining.retries,
    heldVersions: stats.history.held_versions,
    deadLetters: failure_stats.dead_letters,
    sends: {
      waiting: events_remaining.sends,
      lagSeconds: done.send_lag_seconds,
      accepted: done.sends_accepted,
      failedAttempts: failure_stats.send_attempts_failed,
      givenUp: failure_stats.sends_given_up,
    },
  };
}

export const readLog = (identity: Identity) => call<{ lines: string[] }>("GET", identity, "/log");

export const listTimers = (identity: Identity) =>
  call<{ total: number; timers: Timer[] }>("GET", identity, "/timers", { exact: true });

export const readOutbox = (identity: Identity) =>
  call<{ total: number; sends: Send[] }>("GET", identity, "/outbox");

export const lettersOf = ({ name, ...query }: Identity): Owner => ({
  address: API + path`/functions/${name}`,
  query,
});

export const dryRun = (definition: Definition, trial: Fields) =>
  request<Outcome>("POST", `${API}/try`, { json: { function: definition, ...trial }, exact: true });

export const isDebuggerAllowed = async () =>
  (await get<{ enable_debugger: boolean }>(`${API}/config`)).enable_debugger;

export const allowDebugger = (enable_debugger: boolean) =>
  request("POST", `${API}/config`, { json: { enable_debugger } });

export const debuggerUrl = async (identity: Identity) =>
  await (await send("GET", `${SERVICE}/getDebuggerUrl`, { query: { ...identity } })).text();

export const switchDebugger = (identity: Identity, verb: "start" | "stop") =>
  request("POST", `${SERVICE}/${verb}Debugger`, { query: { ...identity } });

/** Pipelines and enrich policies, through the Elasticsearch API. */

import { type Fields, member } from "../lib/json.ts";
import type { Opened } from "../lib/merge.ts";
import { type ErrorBody, get, getRevised, isMissing, path, request } from "./http.ts";

export interface Pipeline {
  name: string;
  definition: { description?: string; processors?: Record<string, Fields>[] };
  count: number;
  failed: number;
}

export type PolicyKind = "match" | "range" | "geo_match";

export interface Policy {
  name: string;
  kind: PolicyKind;
  indices: string[];
  match_field: string | string[];
  enrich_fields: string[];
  query?: unknown;
  live?: boolean;
}

export interface PolicyStatus {
  name: string;
  state: "not_executed" | "executing" | "ready";
  executed_at: number | null;
  rows: number | null;
  /** The fields to add that no source document had at the execution. */
  absent_fields: string[];
  error: string | null;
}

export interface ProcessorResult extends Pick<ErrorBody, "error"> {
  processor_type: string;
  tag?: string;
  description?: string;
  status: "success" | "skipped" | "dropped" | "error" | "error_ignored";
  doc?: { _index: string; _id: string; _source: Fields };
  ignored_error?: ErrorBody;
}

export const ELASTIC = "/_p/elastic";
const PIPELINES = `${ELASTIC}/_ingest/pipeline`;
const POLICIES = `${ELASTIC}/_enrich/policy`;

export async function listPipelines(): Promise<Pipeline[]> {
  type Counts = Record<string, { count: number; failed: number }>;
  type Stats = { nodes: Record<string, { ingest: { pipelines: Counts } }> };
  const [node] = Object.values((await get<Stats>(`${ELASTIC}/_nodes/stats/ingest`)).nodes);
  const counts = node.ingest.pipelines;
  if (!Object.keys(counts).length) return []; // listing them would answer 404
  const stored = await get<Record<string, Pipeline["definition"]>>(PIPELINES, { exact: true });
  return Object.entries(stored).map(([name, definition]) => ({
    name,
    definition,
    count: counts[name]?.count ?? 0,
    failed: counts[name]?.failed ?? 0,
  }));
}

export const putPipeline = (name: string, json: unknown, revision?: string | null) =>
  request("PUT", PIPELINES + path`/${name}`, { json, revision });

/** The API reads a name with * or a comma as a pattern, which may find other pipelines too. */
export async function openPipeline(name: string): Promise<Opened<unknown>> {
  const found = await getRevised<Fields>(PIPELINES + path`/${name}`, { exact: true }).catch((error) => {
    if (!isMissing(error)) throw error;
  });
  const value = member(found?.value, name), revision = found && value ? found.revision ?? undefined : null;
  return { value, write: (json) => putPipeline(name, json, revision) };
}

export async function deletePipeline(name: string) {
  if (/[*,]/.test(name)) throw new Error("The API reads * and , as a pattern, which would delete others too");
  await request("DELETE", PIPELINES + path`/${name}`);
}

/** For each document, what each processor made of it. */
export async function simulate(pipeline: unknown, docs: Fields[]): Promise<ProcessorResult[][]> {
  type Reply = { docs: { processor_results: ProcessorResult[] }[] };
  const options = { json: { pipeline, docs }, query: { verbose: true }, exact: true };
  const reply = await request<Reply>("POST", `${PIPELINES}/_simulate`, options);
  return reply.docs.map((doc) => doc.processor_results);
}

export async function indexThrough(pipeline: string, index: string, id: string, json: unknown) {
  const address = ELASTIC + path`/${index}/_doc` + (id && path`/${id}`);
  type Reply = { _index: string; _id: string; result: string };
  return await request<Reply>("POST", address, { json, query: { pipeline } });
}

/** The pipelines that each index runs on every write, by the index's name. */
export async function attachedPipelines(): Promise<Map<string, { default?: string; final?: string }>> {
  type Reply = Record<string, { settings: Record<string, string> }>;
  const indices = await get<Reply>(`${ELASTIC}/_settings`, { query: { flat_settings: true } });
  return new Map(
    Object.entries(indices).map(([name, { settings }]) => [name, {
      default: settings["index.default_pipeline"],
      final: settings["index.final_pipeline"],
    }]),
  );
}

export const setDefaultPipeline = (index: string, pipeline: string) =>
  request("PUT", ELASTIC + path`/${index}/_settings`, {
    json: { "index.default_pipeline": pipeline || null },
  });

interface PolicyReply {
  policies: { config: Record<PolicyKind, Omit<Policy, "kind">> }[];
}

const policiesIn = ({ policies }: PolicyReply): Policy[] =>
  policies.flatMap(({ config }) =>
    Object.entries(config).map(([kind, policy]) => ({ ...policy, kind: kind as PolicyKind }))
  );

export const listPolicies = async () => policiesIn(await get<PolicyReply>(POLICIES, { exact: true }));

export async function policyStatuses(): Promise<Map<string, PolicyStatus>> {
  const { policies } = await get<{ policies: PolicyStatus[] }>(`${ELASTIC}/_enrich/_status`);
  return new Map(policies.map((status) => [status.name, status]));
}

export const putPolicy = ({ name, kind, ...options }: Policy, revision: string | null) =>
  request("PUT", POLICIES + path`/${name}`, {
    json: { [kind]: options },
    query: { replace: revision !== null },
    revision,
  });

export async function openPolicy(name: string): Promise<Opened<Policy>> {
  const { value, revision } = await getRevised<PolicyReply>(POLICIES + path`/${name}`, { exact: true });
  return { value: policiesIn(value).at(0), write: (policy) => putPolicy(policy, revision) };
}

export const executePolicy = (name: string) => request("POST", POLICIES + path`/${name}/_execute`);

export const deletePolicy = (name: string) => request("DELETE", POLICIES + path`/${name}`);

/** Design documents and their views. */

import { member } from "../lib/json.ts";
import type { Opened } from "../lib/merge.ts";
import { get, getRevised, path, request } from "./http.ts";
import { covers, type Keyspace } from "./keyspaces.ts";

export const DEVELOPMENT = "dev_";

export interface View {
  map: string;
  reduce?: string;
}

export interface Design extends Keyspace {
  name: string;
  json: { views?: Record<string, View> };
}

export interface Failures {
  count: number;
  sample: { id: string; error: string }[];
}

export interface ViewStatus {
  state: "building" | "updating" | "ready";
  progress: number;
  backlog: number;
  rows: number;
  failures: Failures;
  error: string | null;
}

export interface ViewResult {
  total_rows?: number;
  rows: { key: unknown; value: unknown; id?: string }[];
  errors?: { reason: string }[];
}

export interface Preview {
  documents: number;
  result: ViewResult;
  failures: Failures;
  log: string[];
}

export type ViewQuery = Record<string, string | number | boolean | undefined>;

const SERVICE = "/_p/views";

const keyspacePath = ({ bucket, scope, collection }: Keyspace) =>
  SERVICE + path`/${bucket}/scopes/${scope}/collections/${collection}`;
const designPath = (keyspace: Keyspace, name: string) => keyspacePath(keyspace) + path`/_design/${name}`;

export const isDevelopment = (design: string) => design.startsWith(DEVELOPMENT);

export const listDesigns = async () => (await get<{ designs: Design[] }>(`${SERVICE}/_designs`)).designs;

export const putDesign = (keyspace: Keyspace, name: string, json: Design["json"], revision: string | null) =>
  request("PUT", designPath(keyspace, name), { json, revision });

export async function openDesign(keyspace: Keyspace, name: string): Promise<Opened<Design["json"]>> {
  const exists = (await listDesigns()).some((design) => design.name === name && covers(keyspace, design));
  const { value, revision = null } = exists
    ? await getRevised<Design["json"]>(designPath(keyspace, name), { exact: true })
    : {};
  return { value, write: (json) => putDesign(keyspace, name, json, revision) };
}

/** One view, to change or, with undefined, to remove. The design document's others stay as they are. */
export async function openView(keyspace: Keyspace, design: string, name: string) {
  const { value: json, write } = await openDesign(keyspace, design);
  return {
    value: member(json?.views, name) as View | undefined,
    write: (view?: View) => write({ ...json, views: { ...json?.views, [name]: view! } }),
  };
}

export const deleteDesign = (design: Design) => request("DELETE", designPath(design, design.name));

export async function statusOf(keyspace: Keyspace, design: string): Promise<Map<string, ViewStatus>> {
  const { views } = await get<{ views: Record<string, ViewStatus> }>(`${designPath(keyspace, design)}/_info`);
  return new Map(Object.entries(views));
}

export const queryView = (keyspace: Keyspace, design: string, view: string, query: ViewQuery) =>
  get<ViewResult>(designPath(keyspace, design) + path`/_view/${view}`, { query, exact: true });

export const previewView = (keyspace: Keyspace, json: View, query: ViewQuery) =>
  request<Preview>("POST", `${keyspacePath(keyspace)}/_preview`, { json, query, exact: true });

/** Design documents and their views. */

import { get, path, request } from "./http.ts";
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

export const findDesign = async (keyspace: Keyspace, name: string) =>
  (await listDesigns()).find((design) => design.name === name && covers(keyspace, design));

export const putDesign = (keyspace: Keyspace, name: string, json: Design["json"]) =>
  request("PUT", designPath(keyspace, name), { json });

export const deleteDesign = (design: Design) => request("DELETE", designPath(design, design.name));

/** Set or remove one view, leaving the design document's others as they are now. */
export async function putView(keyspace: Keyspace, design: string, name: string, view?: View) {
  const json = (await findDesign(keyspace, design))?.json;
  const views = { ...json?.views, [name]: view } as Record<string, View>;
  await putDesign(keyspace, design, { ...json, views });
}

export const statusOf = async (design: Design) =>
  (await get<{ views: Record<string, ViewStatus> }>(`${designPath(design, design.name)}/_info`)).views;

export const queryView = (keyspace: Keyspace, design: string, view: string, query: ViewQuery) =>
  get<ViewResult>(designPath(keyspace, design) + path`/_view/${view}`, { query, exact: true });

export const previewView = (keyspace: Keyspace, json: View, query: ViewQuery) =>
  request<Preview>("POST", `${keyspacePath(keyspace)}/_preview`, { json, query, exact: true });

/** Previewing and importing files. */

import { request, send } from "./http.ts";
import { collectionPath, type Keyspace } from "./keyspaces.ts";

export const COLUMN_TYPES = ["text", "integer", "number", "boolean", "date", "ip", "json"];

/** Corrections to what the server would work out from the file. */
export interface Reading {
  key?: string;
  types?: Record<string, string>;
  format?: string;
  encoding?: string;
  delimiter?: string;
  header?: boolean;
  decimal_mark?: string;
  date_order?: string;
  records?: string;
}

export interface Job {
  file: File;
  keyspace: Keyspace;
  reading: Reading;
  pipeline?: string;
  existing?: string;
}

export interface Column {
  name: string;
  type: string;
  count: number;
  cardinality: number;
  top_hits: { value: unknown; count: number }[];
  min_value?: unknown;
  max_value?: unknown;
  median_value?: unknown;
}

export interface Rejected {
  line: number;
  reason: string;
  text: string;
}

export interface Preview {
  format: string;
  rows: number;
  notes: string[];
  columns: Column[];
  documents: { line: number; key: string | null; json: string | null }[];
  rejected: Rejected[];
}

export type Counts = Record<"created" | "replaced" | "kept" | "dropped" | "rejected", number>;

export type ImportEvent =
  | { event: "start"; rows: number; notes: string[] }
  | { event: "rejected" } & Rejected
  | { event: "progress" | "done"; counts: Counts }
  | { event: "error"; reason: string; counts: Counts };

export const PREVIEW_BYTES = 4 << 20;

export function previewImport({ file, keyspace, reading, pipeline }: Job, signal: AbortSignal) {
  const options = JSON.stringify({ ...reading, name: file.name, partial: file.size > PREVIEW_BYTES });
  return request<Preview>("POST", `${collectionPath(keyspace)}/import/preview`, {
    body: file.slice(0, PREVIEW_BYTES),
    query: { options, pipeline, limit: 10 },
    exact: true,
    signal,
  });
}

/** The events of an import, in the batches in which they arrive. */
export async function* runImport(job: Job, signal?: AbortSignal): AsyncGenerator<ImportEvent[]> {
  const { file, keyspace, reading, pipeline, existing } = job;
  const query = {
    options: JSON.stringify({ ...reading, name: file.name }),
    pipeline,
    existing,
    create: true,
  };
  const response = await send("POST", `${collectionPath(keyspace)}/import`, { body: file, query, signal });
  const reader = response.body!.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    const lines = (unfinished + chunk.value).split("\n");
    unfinished = lines.pop()!;
    yield lines.map((line) => JSON.parse(line));
  }
}

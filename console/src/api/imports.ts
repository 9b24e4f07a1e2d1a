/** Previewing and importing files. */

import { linesOf } from "../lib/lines.ts";
import { path, request, send } from "./http.ts";
import { collectionPath, type Keyspace } from "./keyspaces.ts";

export const COLUMN_TYPES = ["text", "integer", "number", "boolean", "date", "ip", "json"];

/** Corrections to what the server would work out from the file. */
export interface Reading {
  key?: string;
  types?: Record<string, string>;
  format?: string;
  encoding?: string;
  delimiter?: string;
  quote?: string;
  header?: boolean;
  /** How many lines stand above the table. */
  skip?: number;
  columns?: string[];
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
  /** By which it can be stopped. */
  id?: string;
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
  /** Only the start of the file was read. */
  partial: boolean;
  notes: string[];
  columns: Column[];
  documents: { line: number; key: string | null; json: string | null }[];
  rejected: Rejected[];
}

export type Counts = Record<"created" | "replaced" | "kept" | "dropped" | "rejected", number>;

export type ImportEvent =
  | { event: "start"; rows: number; notes: string[]; key_prefix: string }
  | { event: "rejected" } & Rejected
  | { event: "progress" | "done"; counts: Counts }
  | { event: "error"; reason: string; counts: Counts };

const PREVIEW_BYTES = 4 << 20;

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
  const { file, keyspace, reading, pipeline, existing, id } = job;
  const query = {
    options: JSON.stringify({ ...reading, name: file.name }),
    pipeline,
    existing,
    id,
    create: true,
  };
  const response = await send("POST", `${collectionPath(keyspace)}/import`, { body: file, query, signal });
  for await (const lines of linesOf(response)) yield lines.map((line) => JSON.parse(line));
}

/** The import then ends with an error, and with the counts of all that it stored. */
export const stopImport = ({ keyspace, id = "" }: Job) =>
  request("DELETE", collectionPath(keyspace) + path`/import/${id}`);

/** SQL++ statements and indexes. */

import { type Fields, parseExact } from "../lib/json.ts";
import { ApiError, send } from "./http.ts";
import { type Keyspace, keyspaceIn } from "./keyspaces.ts";

export interface Answer {
  results: unknown[];
  errors?: { msg: string }[];
  warnings?: { msg: string }[];
  metrics: { elapsedTime: string; mutationCount?: number };
}

export interface Index {
  keyspace: Keyspace;
  name: string;
  index_key: string[];
  condition?: string;
  state: string;
  progress: number;
}

/** More than this would stall the tab. */
const MAX_ANSWER_BYTES = 32 << 20;

export async function runStatement(statement: string, more: Fields, signal?: AbortSignal): Promise<Answer> {
  const response = await send("POST", "/_p/query/query/service", { json: { ...more, statement }, signal });
  let bytes = 0;
  const tooLarge = new Error(`The results exceed ${MAX_ANSWER_BYTES >> 20} MB. Add a LIMIT to see some.`);
  const limited = new TransformStream<Uint8Array, Uint8Array>({
    transform(chunk, stream) {
      if ((bytes += chunk.length) > MAX_ANSWER_BYTES) throw tooLarge;
      stream.enqueue(chunk);
    },
  });
  const text = await new Response(response.body!.pipeThrough(limited)).text().catch((error) => {
    throw bytes > MAX_ANSWER_BYTES ? tooLarge : error;
  });
  return parseExact(text) as Answer;
}

/** The rows of a statement that must succeed as a whole. */
export async function rowsOf<T>(statement: string, more: Fields = {}, signal?: AbortSignal): Promise<T[]> {
  const answer = await runStatement(statement, more, signal);
  if (answer.errors) throw new ApiError(200, answer);
  return answer.results as T[];
}

export async function listIndexes(): Promise<Index[]> {
  type Row = Omit<Index, "keyspace"> & { bucket_id?: string; scope_id?: string; keyspace_id: string };
  const rows = await rowsOf<Row>("SELECT RAW i FROM system:indexes AS i ORDER BY i.keyspace_id, i.name");
  return rows.map(({ bucket_id: bucket, scope_id: scope, keyspace_id: last, ...index }) => ({
    ...index,
    keyspace: keyspaceIn(bucket ? { bucket, scope, collection: last } : { bucket: last }),
  }));
}

/** SQL++ statements and indexes. */

import { type Fields, parseExact } from "../lib/json.ts";
import { ApiError, path, request, send } from "./http.ts";
import { type Keyspace, keyspaceIn } from "./keyspaces.ts";

export interface Answer {
  status: string;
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

const SERVICE = "/_p/query";

/** More than this would stall the tab. */
const MAX_ANSWER_BYTES = 32 << 20;

export async function runStatement(statement: string, more: Fields, signal?: AbortSignal): Promise<Answer> {
  const response = await send("POST", `${SERVICE}/query/service`, { json: { ...more, statement }, signal });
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

/** Stop the statement that was given this `client_context_id`. Its own reply then says how far it got. */
export const stopStatement = (id: string) => request("DELETE", SERVICE + path`/admin/active_requests/${id}`);

/** A part of a statement that the user typed, into the field of that name if there are several. */
export interface Typed {
  text: string;
  field?: string;
}

/** Run a statement made of pieces. A syntax error's position counts only the text that the user typed. */
export async function withTyped<T>(pieces: (string | Typed)[], run: (statement: string) => Promise<T>) {
  const texts = pieces.map((piece) => typeof piece === "string" ? piece : piece.text);
  const statement = texts.join("");
  try {
    return await run(statement);
  } catch (error) {
    if (!(error instanceof ApiError && error.line && error.column)) throw error;
    const lines = statement.split("\n").slice(0, error.line);
    lines.push([...lines.pop()!].slice(0, error.column - 1).join("")); // the server counts code points
    const startOf = (index: number) => texts.slice(0, index).join("").length, at = lines.join("\n").length;
    const index = pieces.findLastIndex((piece, index) => typeof piece !== "string" && startOf(index) <= at);
    if (index < 0) throw error;
    const { text, field } = pieces[index] as Typed, before = text.slice(0, at - startOf(index)).split("\n");
    const line = before.length,
      column = before.at(-1)!.length + 1,
      isPast = at > startOf(index) + text.length;
    const said = error.message.replace(/^.*?: /, "");
    const problem = isPast ? said.replace(/found .*/, "found the end") : said;
    const place = field ? `in ${field}, column ${column}` : `- line ${line}, column ${column}`;
    throw new ApiError(error.status, { reason: `syntax error ${place}: ${problem}`, line, column });
  }
}

export async function listIndexes(): Promise<Index[]> {
  type Row = Omit<Index, "keyspace"> & { bucket_id?: string; scope_id?: string; keyspace_id: string };
  const rows = await rowsOf<Row>("SELECT RAW i FROM system:indexes AS i ORDER BY i.keyspace_id, i.name");
  return rows.map(({ bucket_id: bucket, scope_id: scope, keyspace_id: last, ...index }) => ({
    ...index,
    keyspace: keyspaceIn(bucket ? { bucket, scope, collection: last } : { bucket: last }),
  }));
}

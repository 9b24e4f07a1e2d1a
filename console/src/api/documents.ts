/** Single documents and pages of them. A body stays text from end to end, so no number is rounded. */

import type { Fields } from "../lib/json.ts";
import { get, path, request, send } from "./http.ts";
import { collectionPath, type Keyspace, sqlNameOf } from "./keyspaces.ts";
import { rowsOf } from "./query.ts";

export interface StoredDocument {
  meta: { id: string; rev: string; expiration: number; flags: number; cas: string };
  json?: string;
  base64?: string;
  xattrs: Fields;
}

export interface Listed {
  id: string;
  expiration: number;
  json?: string;
}

export interface Selection {
  from?: string;
  prefix?: string;
  /** A SQL++ condition. */
  where?: string;
  limit: number;
}

export interface Write {
  insert?: boolean;
  cas?: string;
  flags?: number;
  expiry?: number;
  preserveTTL?: boolean;
  preserveXattrs?: boolean;
}

const LAST_CHARACTER = "\u{10FFFF}";

const documentPath = (keyspace: Keyspace, id: string) => collectionPath(keyspace) + path`/docs/${id}`;

/** Documents in the order of their ids. A page starts at an id, so the last is as quick as the first. */
export async function listDocuments(
  keyspace: Keyspace,
  { prefix = "", from = prefix, where, limit }: Selection,
  signal?: AbortSignal,
): Promise<Listed[]> {
  const last = prefix + LAST_CHARACTER.repeat(2);
  if (where) {
    const statement = `SELECT META().id, META().expiration, doc FROM ${sqlNameOf(keyspace)} AS doc ` +
      `WHERE META().id >= $first AND META().id <= $last AND (\n${where}\n) ORDER BY META().id LIMIT ${limit}`;
    const parameters = { $first: from, $last: last, readonly: true };
    const rows = await rowsOf<Listed & { doc: unknown }>(statement, parameters, signal);
    return rows.map(({ id, expiration, doc }) => ({ id, expiration, json: JSON.stringify(doc) }));
  }
  const query = { startkey: JSON.stringify(from), endkey: JSON.stringify(last), limit, include_docs: true };
  const address = `${collectionPath(keyspace)}/docs`;
  const { rows } = await get<{ rows: { doc: StoredDocument }[] }>(address, { query, signal });
  return rows.map(({ doc }) => ({ ...doc.meta, json: doc.json }));
}

export const getDocument = async (keyspace: Keyspace, id: string) =>
  await get<StoredDocument>(documentPath(keyspace, id), { exact: true });

export const putDocument = (keyspace: Keyspace, id: string, body: string, write: Write) =>
  request<{ dropped?: true }>("POST", documentPath(keyspace, id), {
    body,
    type: "application/json",
    query: { ...write },
  });

export const deleteDocument = (keyspace: Keyspace, id: string, cas?: string) =>
  request("DELETE", documentPath(keyspace, id), { query: { cas } });

export const exportDocuments = async (keyspace: Keyspace) =>
  await (await send("GET", `${collectionPath(keyspace)}/export`)).blob();

export async function listIds(keyspace: Keyspace, prefix: string, limit: number, signal?: AbortSignal) {
  const query = { startkey: JSON.stringify(prefix), limit };
  const { rows } = await get<{ rows: { id: string }[] }>(`${collectionPath(keyspace)}/docs`, {
    query,
    signal,
  });
  return rows.map(({ id }) => id).filter((id) => id.startsWith(prefix));
}

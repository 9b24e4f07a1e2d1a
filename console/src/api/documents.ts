/** Single documents and pages of them. A body stays text from end to end, so no number is rounded. */

import type { Fields } from "../lib/json.ts";
import { get, path, request, send } from "./http.ts";
import { collectionPath, type Keyspace, sqlNameOf } from "./keyspaces.ts";
import { rowsOf, withTyped } from "./query.ts";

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

export interface Filter {
  prefix?: string;
  /** A SQL++ condition. */
  where?: string;
}

export interface Selection extends Filter {
  from?: string;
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

/** The alias of the collection in a filter. It hides any field of that name, so it is no likely one. */
const DOCUMENT = "`(the document)`";
const MOST_LISTED = 1000, MOST_EXPORTED = 10_000;

const lastWith = (prefix: string) => prefix + "\u{10FFFF}".repeat(2);

const documentPath = (keyspace: Keyspace, id: string) => collectionPath(keyspace) + path`/docs/${id}`;

/** Select from the documents that pass a filter and have an id of `from` or later. */
function select<T>(
  keyspace: Keyspace,
  terms: string,
  filter: Filter & { from?: string },
  tail = "",
  signal?: AbortSignal,
) {
  const { prefix = "", from = prefix, where = "" } = filter;
  const head = `SELECT ${terms} FROM ${sqlNameOf(keyspace)} AS ${DOCUMENT} ` +
    "WHERE META().id >= $first AND META().id <= $last AND (";
  const parameters = { $first: from, $last: lastWith(prefix), readonly: true };
  const pieces = [head, { text: where || "TRUE", field: "the condition" }, `\n) ${tail}`];
  return withTyped(pieces, (statement) => rowsOf<T>(statement, parameters, signal));
}

async function listRange(
  keyspace: Keyspace,
  selection: Selection,
  include_docs: boolean,
  signal?: AbortSignal,
) {
  const { prefix = "", from = prefix, limit } = selection;
  const query = {
    startkey: JSON.stringify(from),
    endkey: JSON.stringify(lastWith(prefix)),
    limit,
    include_docs,
  };
  type Reply = { rows: { id: string; doc: StoredDocument }[] };
  return (await get<Reply>(`${collectionPath(keyspace)}/docs`, { query, signal })).rows;
}

const inOrder = ({ limit }: Selection) => `ORDER BY META().id LIMIT ${limit}`;

/** Documents in the order of their ids. A page starts at an id, so the last is as quick as the first. */
export async function listDocuments(
  keyspace: Keyspace,
  selection: Selection,
  signal?: AbortSignal,
): Promise<Listed[]> {
  if (!selection.where) {
    return (await listRange(keyspace, selection, true, signal)).map(({ doc }) => ({
      ...doc.meta,
      json: doc.json,
    }));
  }
  const terms = `RAW [META().id, META().expiration, ${DOCUMENT}]`;
  const rows = await select<[string, number, unknown]>(
    keyspace,
    terms,
    selection,
    inOrder(selection),
    signal,
  );
  return rows.map(([id, expiration, content]) => ({ id, expiration, json: JSON.stringify(content) }));
}

export const listIds = async (keyspace: Keyspace, selection: Selection, signal?: AbortSignal) =>
  selection.where
    ? await select<string>(keyspace, "RAW META().id", selection, inOrder(selection), signal)
    : (await listRange(keyspace, selection, false, signal)).map(({ id }) => id);

export const countMatches = async (keyspace: Keyspace, filter: Filter, signal?: AbortSignal) =>
  (await select<number>(keyspace, "RAW COUNT(*)", filter, "", signal))[0];

export const deleteWithPrefix = (keyspace: Keyspace, prefix: string) =>
  rowsOf(`DELETE FROM ${sqlNameOf(keyspace)} WHERE META().id >= $first AND META().id <= $last`, {
    $first: prefix,
    $last: lastWith(prefix),
  });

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

export async function exportDocuments(keyspace: Keyspace, filter: Filter): Promise<Blob> {
  const address = `${collectionPath(keyspace)}/export`;
  if (!filter.prefix && !filter.where) return await (await send("GET", address)).blob();
  const limit = filter.where ? MOST_EXPORTED : MOST_LISTED, parts = [];
  for (let from = filter.prefix;;) {
    const json = await listIds(keyspace, { ...filter, from, limit });
    parts.push(await (await send("POST", address, { json })).blob());
    if (json.length < limit) return new Blob(parts);
    from = json.at(-1) + "\u0001";
  }
}

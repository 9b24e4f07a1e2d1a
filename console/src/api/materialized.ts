/** Materialized views. SQL++ creates and drops them. */

import { get, path } from "./http.ts";
import { type Keyspace, sqlNameOf } from "./keyspaces.ts";
import { rowsOf } from "./query.ts";

export interface MaterializedView extends Keyspace {
  statement: string;
  /** The bucket and scope of the statement's short names. */
  query_context: [string, string] | null;
  pipeline: string | null;
  /** Full names. */
  sources: string[];
  state: "building" | "replacing" | "updating" | "current";
  lag: number;
  progress: { done: number; total: number } | null;
  failures: number;
  error: string | null;
}

export interface Failure {
  keyspace: string;
  key: string;
  reason: string;
}

const VIEWS = "/tidemill/materialized-views";

export const listMaterializedViews = async () => (await get<{ views: MaterializedView[] }>(VIEWS)).views;

export const getMaterializedView = ({ bucket, scope, collection }: Keyspace, failures = 0) =>
  get<MaterializedView & { failed: Failure[] }>(VIEWS + path`/${bucket}/${scope}/${collection}`, {
    query: { failures },
  });

export const dropMaterializedView = (view: Keyspace) => rowsOf(`DROP MATERIALIZED VIEW ${sqlNameOf(view)}`);

/** The list of materialized views. */

import { Layers, Plus } from "lucide-preact";
import { type Keyspace, keyspaceIn, keyspaceOf, nameOf } from "../../api/keyspaces.ts";
import { listMaterializedViews, type MaterializedView } from "../../api/materialized.ts";
import { count } from "../../lib/format.ts";
import { LIVE_MS, useLoad } from "../../lib/hooks.ts";
import { href } from "../../lib/router.ts";
import { Await, Badge, Card, Empty, Failures, Page, Progress } from "../../ui/layout.tsx";
import { Table } from "../../ui/table.tsx";
import type { ScreenProps } from "../props.ts";

const STARTER = `CREATE MATERIALIZED VIEW bucket_name.scope_name.totals AS
  SELECT o.customer, COUNT(*) AS orders, SUM(o.total) AS total
  FROM bucket_name.scope_name.orders AS o
  GROUP BY o.customer`;

export const materializedAddress = (view: Keyspace) => href("materialized/detail", keyspaceIn(view));

export function State({ state, progress, error }: MaterializedView) {
  if (error) return <Badge tone="bad">stuck</Badge>;
  return (
    <span class="badges">
      <Badge tone={state === "current" ? "good" : "busy"}>{state}</Badge>
      {progress && (
        <Progress label={state} fraction={Math.min(1, progress.done / Math.max(1, progress.total))} />
      )}
    </span>
  );
}

export function MaterializedViewsScreen({ session }: ScreenProps) {
  const add = session.manages && (
    <a class="button primary" href={href("query", { statement: STARTER })}>
      <Plus size={15} aria-hidden />Create with SQL++
    </a>
  );
  const link = (view: MaterializedView) => (
    <>
      <a href={materializedAddress(view)}>{nameOf(view)}</a>
      <small>{view.error}</small>
    </>
  );
  return (
    <Page title="Materialized Views" actions={add}>
      <Await loaded={useLoad(listMaterializedViews, [], LIVE_MS)}>
        {(rows) => (
          <Card>
            <Table
              rows={rows}
              rowKey={nameOf}
              empty={
                <Empty icon={Layers} title="No materialized views yet">
                  A materialized view is a collection that holds the result of a query or a pipeline, and
                  stays right when any of its sources changes.
                </Empty>
              }
              columns={[
                ["Name", link],
                ["Sources", ({ sources }) => sources.map(keyspaceOf).map(nameOf).join(", "), "wide"],
                ["State", State],
                ["Backlog", ({ lag }) => count(lag), "number"],
                ["Failures", ({ failures }) => <Failures count={failures} />, "number"],
              ]}
            />
          </Card>
        )}
      </Await>
    </Page>
  );
}

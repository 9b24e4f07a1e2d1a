/** One materialized view: its definition, its lag, and the documents that it leaves out. */

import { Trash2 } from "lucide-preact";
import { fullNameOf, type Keyspace, keyspaceIn, keyspaceOf, nameOf } from "../../api/keyspaces.ts";
import * as api from "../../api/materialized.ts";
import { may } from "../../api/session.ts";
import { count, plural } from "../../lib/format.ts";
import { LIVE_MS, SLOW_MS, useLoad, useRecent } from "../../lib/hooks.ts";
import { href, navigate } from "../../lib/router.ts";
import { LiveChart } from "../../ui/chart.tsx";
import { IconButton } from "../../ui/controls.tsx";
import { confirmThen } from "../../ui/dialog.tsx";
import { Editor } from "../../ui/editor.tsx";
import { Await, Card, Figures, Page, Problem } from "../../ui/layout.tsx";
import { Table } from "../../ui/table.tsx";
import { Dependents } from "../buckets/dependents.tsx";
import { KeyspaceLink } from "../functions/activity.tsx";
import type { ScreenProps } from "../props.ts";
import { State } from "./views.tsx";

const FAILURES_SHOWN = 100;

export function MaterializedViewScreen({ params, session }: ScreenProps) {
  const keyspace = keyspaceIn(params), name = nameOf(keyspace);
  const loaded = useLoad(() => api.getMaterializedView(keyspace), [name], LIVE_MS);
  const view = loaded.error ? undefined : loaded.data;
  const drop = () =>
    confirmThen({
      verb: "Drop Materialized View",
      consequence: `${fullNameOf(keyspace)} is deleted, with its rows. Its sources stay.`,
      details: <Dependents of={keyspace} />,
      name: keyspace.collection,
      action: () => api.dropMaterializedView(keyspace).then(() => navigate(href("materialized"))),
    });
  const actions = view && (
    <>
      {may(session, "read", keyspace) && <a class="button" href={href("documents", keyspace)}>Documents</a>}
      {session.manages && <IconButton label="Drop" icon={Trash2} onClick={drop} />}
    </>
  );
  return (
    <Page
      title={name}
      parent={["Materialized Views", href("materialized")]}
      status={view && <State {...view} />}
      actions={actions}
    >
      <Problem error={view?.error} />
      <Await loaded={loaded}>
        {(view) => (
          <>
            <Standing view={view} />
            {view.failures > 0 && view.sources.every((source) => may(session, "read", keyspaceOf(source))) &&
              <Failed keyspace={keyspace} total={view.failures} />}
          </>
        )}
      </Await>
    </Page>
  );
}

function Standing({ view }: { view: api.MaterializedView }) {
  const { statement, query_context, pipeline, sources, lag, failures } = view,
    { times, values } = useRecent(view);
  return (
    <>
      <Figures figures={[["Backlog", count(lag)], ["Failures", count(failures), failures > 0]]} />
      <div class="split">
        <Card title="Lag">
          <LiveChart label="Changes waiting" times={times} values={values.map(({ lag }) => lag)} />
        </Card>
        <Card
          title={
            <>
              Definition <small>{query_context && `in ${query_context.join(".")}`}</small>
            </>
          }
        >
          <Editor label="Definition" language="sql" size="small" value={statement} />
          <dl class="facts padded">
            <dt>Follows</dt>
            <dd class="actions">
              {sources.map((source) => <KeyspaceLink key={source} keyspace={keyspaceOf(source)} />)}
            </dd>
            {pipeline && (
              <>
                <dt>Pipeline</dt>
                <dd>
                  <a href={href("pipelines/detail", { name: pipeline })}>{pipeline}</a>
                </dd>
              </>
            )}
          </dl>
        </Card>
      </div>
    </>
  );
}

function Failed({ keyspace, total }: { keyspace: Keyspace; total: number }) {
  const loaded = useLoad(() => api.getMaterializedView(keyspace, FAILURES_SHOWN), [], SLOW_MS);
  const link = ({ keyspace, key }: api.Failure) =>
    keyspace ? <a href={href("documents", { ...keyspaceOf(keyspace), id: key })}>{key}</a> : key;
  return (
    <Card
      title={
        <>
          {plural(total, "failure")} <small>{total > FAILURES_SHOWN && `the first ${FAILURES_SHOWN}`}</small>
        </>
      }
    >
      <Await loaded={loaded}>
        {({ failed }) => (
          <Table
            rows={failed}
            columns={[
              ["Document", link],
              ["In", ({ keyspace }) => keyspace && nameOf(keyspaceOf(keyspace))],
              ["Reason", ({ reason }) => <span class="wrapped">{reason}</span>, "wide"],
            ]}
          />
        )}
      </Await>
    </Card>
  );
}

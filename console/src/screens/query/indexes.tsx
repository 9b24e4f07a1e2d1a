/** The indexes that queries can use. */

import { ListTree, Plus, Trash2 } from "lucide-preact";
import { type Bucket, firstKeyspace, listBuckets, nameOf, quoted, sqlNameOf } from "../../api/keyspaces.ts";
import { type Index, listIndexes, rowsOf, withTyped } from "../../api/query.ts";
import { may } from "../../api/session.ts";
import { LIVE_MS, useAction, useFields, useLoad } from "../../lib/hooks.ts";
import type { ScreenProps } from "../props.ts";
import { Button, IconButton, TextField } from "../../ui/controls.tsx";
import { type Closable, confirmThen, FormDialog, openDialog } from "../../ui/dialog.tsx";
import { KeyspacePicker } from "../../ui/keyspace_picker.tsx";
import { Await, Badge, Card, Empty, Page, Problem, Progress } from "../../ui/layout.tsx";
import { Table } from "../../ui/table.tsx";

export function IndexesScreen({ session }: ScreenProps) {
  const indexes = useLoad(listIndexes, [], LIVE_MS), buckets = useLoad(listBuckets, []), action = useAction();
  const add = () =>
    openDialog((close) => <IndexDialog buckets={buckets.data ?? []} onClose={close} />).then(indexes.reload);
  const drop = ({ name, keyspace }: Index) =>
    confirmThen({
      verb: "Drop Index",
      consequence: `Queries that use ${name} still work, but may be slower.`,
      action: () => rowsOf(`DROP INDEX ${quoted(name)} ON ${sqlNameOf(keyspace)}`),
    }).then(indexes.reload);
  const build = ({ name, keyspace }: Index) =>
    action.run(() => rowsOf(`BUILD INDEX ON ${sqlNameOf(keyspace)} (${quoted(name)})`));
  const buttons = (index: Index) =>
    may(session, "index", index.keyspace) && (
      <>
        {index.state === "deferred" && <Button onClick={() => build(index)}>Build</Button>}
        <IconButton label="Drop" icon={Trash2} onClick={() => drop(index)} />
      </>
    );
  return (
    <Page
      title="Indexes"
      actions={may(session, "index") && (
        <Button kind="primary" icon={Plus} disabled={!buckets.data} onClick={add}>Add Index</Button>
      )}
    >
      <Problem error={action.error} />
      <Await loaded={indexes}>
        {(rows) => (
          <Card>
            <Table
              rows={rows}
              empty={
                <Empty icon={ListTree} title="No indexes yet">
                  No query needs one. Add an index when a filter or sort on a large collection should be
                  quicker.
                </Empty>
              }
              columns={[
                ["Name", ({ name }) => name],
                ["Collection", ({ keyspace }) => nameOf(keyspace)],
                ["Keys", (index) => <code>{definitionOf(index)}</code>, "wide"],
                ["State", State],
                ["Actions", buttons, "buttons"],
              ]}
            />
          </Card>
        )}
      </Await>
    </Page>
  );
}

const definitionOf = ({ index_key, condition }: Index) =>
  (index_key.join(", ") || "the document's ID") + (condition ? ` WHERE ${condition}` : "");

const State = ({ state, progress }: Index) =>
  state === "building"
    ? <Progress label="Building" fraction={progress / 100} />
    : <Badge tone={state === "online" ? "good" : "neutral"}>{state}</Badge>;

function IndexDialog({ buckets, onClose }: { buckets: Bucket[] } & Closable) {
  const [{ keyspace, name, keys, where }, set] = useFields({
    keyspace: firstKeyspace(buckets),
    name: "",
    keys: "",
    where: "",
  });
  // Deferring and then building answers at once, so that the list can show the progress.
  async function create() {
    const target = `ON ${sqlNameOf(keyspace)}`;
    const condition = where.trim() ? [" WHERE ", { text: where, field: "the condition" }] : [];
    const head = `CREATE INDEX ${quoted(name)} ${target} (`, tail = '\nWITH {"defer_build": true}';
    await withTyped([head, { text: keys, field: "the keys" }, "\n)", ...condition, tail], rowsOf);
    await rowsOf(`BUILD INDEX ${target} (${quoted(name)})`);
  }
  return (
    <FormDialog title="Add Index" submit="Create" onSubmit={create} onClose={onClose}>
      <TextField label="Name" required value={name} onChange={(name) => set({ name })} />
      <KeyspacePicker
        label="Keyspace"
        buckets={buckets}
        value={keyspace}
        onChange={(keyspace) => set({ keyspace })}
      />
      <TextField
        label="Keys, in SQL++"
        class="mono"
        required
        placeholder="customer, total DESC"
        value={keys}
        onChange={(keys) => set({ keys })}
      />
      <TextField
        label="Only documents where"
        class="mono"
        placeholder="Optional"
        value={where}
        onChange={(where) => set({ where })}
      />
    </FormDialog>
  );
}

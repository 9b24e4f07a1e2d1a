/** The list of buckets. */

import { Database, Eraser, Pencil, Plus, Trash2 } from "lucide-preact";
import * as api from "../../api/keyspaces.ts";
import { count } from "../../lib/format.ts";
import { LIVE_MS, SLOW_MS, useFields, useLoad } from "../../lib/hooks.ts";
import { href } from "../../lib/router.ts";
import type { ScreenProps } from "../props.ts";
import { Button, CheckField, IconButton, NumberField, TextField } from "../../ui/controls.tsx";
import { type Closable, confirmThen, FormDialog, openDialog } from "../../ui/dialog.tsx";
import { Await, Card, Empty, Page } from "../../ui/layout.tsx";
import { Table } from "../../ui/table.tsx";
import { Dependents } from "./dependents.tsx";

export function BucketsScreen({ session }: ScreenProps) {
  const buckets = useLoad(api.listBuckets, [], SLOW_MS);
  const edit = (bucket?: api.Bucket) =>
    openDialog((close) => <BucketDialog bucket={bucket} onClose={close} />).then(buckets.reload);
  const flush = ({ name }: api.Bucket) =>
    confirmThen({
      verb: "Flush Bucket",
      consequence: `Every document in ${name} is deleted for good. Its scopes and collections stay.`,
      name,
      action: () => api.flushBucket(name),
    }).then(buckets.reload);
  const drop = ({ name }: api.Bucket) =>
    confirmThen({
      verb: "Drop Bucket",
      consequence: `${name} is deleted for good, with its documents, indexes and views.`,
      details: <Dependents of={{ bucket: name, scope: api.ANY, collection: api.ANY }} />,
      name,
      action: () => api.dropBucket(name),
    }).then(buckets.reload);

  const buttons = (bucket: api.Bucket) => (
    <>
      <a class="button quiet" href={href("documents", api.firstKeyspace([bucket]))}>Documents</a>
      <a class="button quiet" href={href("buckets/scopes", { bucket: bucket.name })}>Scopes & Collections</a>
      {session.manages && (
        <>
          <IconButton label="Edit" icon={Pencil} onClick={() => edit(bucket)} />
          <IconButton
            label="Flush"
            icon={Eraser}
            disabled={!bucket.flushEnabled}
            onClick={() => flush(bucket)}
          />
          <IconButton label="Drop" icon={Trash2} onClick={() => drop(bucket)} />
        </>
      )}
    </>
  );
  const add = session.manages && (
    <Button kind="primary" icon={Plus} onClick={() => edit()}>
      Add Bucket
    </Button>
  );
  return (
    <Page title="Buckets" actions={add}>
      <Await loaded={buckets}>
        {(rows) => (
          <Card>
            <Table
              rows={rows}
              rowKey={({ name }) => name}
              empty={
                <Empty icon={Database} title="No buckets yet">
                  A bucket holds documents, in collections that are grouped into scopes. Add one to begin.
                </Empty>
              }
              columns={[
                ["Name", ({ name }) => <a href={href("buckets/scopes", { bucket: name })}>{name}</a>],
                ["Documents", (bucket) => <DocumentCount keyspaces={api.keyspacesOf([bucket])} />, "number"],
                ["Collections", (bucket) => count(api.keyspacesOf([bucket]).length), "number"],
                ["Longest life", ({ maxTTL }) => maxTTL ? `${count(maxTTL)} s` : "No limit"],
                ["Actions", buttons, "buttons"],
              ]}
            />
          </Card>
        )}
      </Await>
    </Page>
  );
}

/** Loaded by itself, as counting a large collection is slower than all else on the screen. */
export function DocumentCount({ keyspaces }: { keyspaces: api.Keyspace[] }) {
  const { data } = useLoad(
    () => Promise.all(keyspaces.map(api.usageOf)),
    [JSON.stringify(keyspaces)],
    LIVE_MS,
  );
  return <>{count(data?.reduce((sum, usage) => sum + usage.itemCount, 0))}</>;
}

function BucketDialog({ bucket, onClose }: { bucket?: api.Bucket } & Closable) {
  const { name = "", maxTTL = 0, flushEnabled = false } = bucket ?? {};
  const [settings, set] = useFields({ name, maxTTL, flushEnabled });
  return (
    <FormDialog
      title={bucket ? "Edit Bucket" : "Add Bucket"}
      submit="Save"
      onSubmit={() => (bucket ? api.updateBucket : api.createBucket)(settings)}
      onClose={onClose}
    >
      <TextField
        label="Name"
        required
        disabled={!!bucket}
        value={settings.name}
        onChange={(name) => set({ name })}
      />
      <NumberField
        label="Longest life of a document, in seconds"
        hint="0 sets no limit. A change applies to later writes."
        value={settings.maxTTL}
        onChange={(maxTTL = 0) => set({ maxTTL })}
      />
      <CheckField
        label="Allow flush, which deletes every document"
        value={settings.flushEnabled}
        onChange={(flushEnabled) => set({ flushEnabled })}
      />
    </FormDialog>
  );
}

export const NoBuckets = () => (
  <Card>
    <Empty
      icon={Database}
      title="No buckets yet"
      action={<a class="button" href={href("buckets")}>Go to Buckets</a>}
    >
      Documents live in buckets. Add a bucket, or import a file into a new one.
    </Empty>
  </Card>
);

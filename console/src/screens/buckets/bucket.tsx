/** One bucket's scopes and collections. */

import { Pencil, Plus, Trash2 } from "lucide-preact";
import { useState } from "preact/hooks";
import * as api from "../../api/keyspaces.ts";
import { count } from "../../lib/format.ts";
import { SLOW_MS, useLoad } from "../../lib/hooks.ts";
import { href } from "../../lib/router.ts";
import type { ScreenProps } from "../props.ts";
import { Button, IconButton, NumberField, TextField } from "../../ui/controls.tsx";
import { type Closable, confirmThen, FormDialog, openDialog } from "../../ui/dialog.tsx";
import { Await, Card, Empty, Page, Problem } from "../../ui/layout.tsx";
import { Table } from "../../ui/table.tsx";
import { DocumentCount } from "./buckets.tsx";
import { Dependents } from "./dependents.tsx";

export function BucketScreen({ params: { bucket = "" }, session: { manages } }: ScreenProps) {
  const buckets = useLoad(api.listBuckets, [], SLOW_MS), { reload } = buckets;
  const add = () => openDialog((close) => <ScopeDialog bucket={bucket} onClose={close} />).then(reload);
  return (
    <Page
      title={bucket}
      parent={["Buckets", href("buckets")]}
      actions={manages && <Button kind="primary" icon={Plus} onClick={add}>Add Scope</Button>}
    >
      <Await loaded={buckets}>
        {(all) =>
          all.find(({ name }) => name === bucket)?.scopes.map((scope) => (
            <Scope key={scope.name} bucket={bucket} scope={scope} manages={manages} reload={reload} />
          )) ?? <Problem error={`There is no bucket named ${bucket}`} />}
      </Await>
    </Page>
  );
}

interface ScopeProps {
  bucket: string;
  scope: api.Bucket["scopes"][number];
  manages: boolean;
  reload: () => void;
}

function Scope({ bucket, scope, manages, reload }: ScopeProps) {
  const keyspace = (collection: string) => ({ bucket, scope: scope.name, collection });
  const edit = (name = "", maxTTL = 0) =>
    openDialog((close) => <CollectionDialog keyspace={keyspace(name)} life={maxTTL} onClose={close} />).then(
      reload,
    );
  const dropScope = () =>
    confirmThen({
      verb: "Drop Scope",
      consequence: `${bucket}.${scope.name} is deleted for good, with its collections and their documents.`,
      details: <Dependents of={keyspace(api.ANY)} />,
      name: scope.name,
      action: () => api.dropScope(bucket, scope.name),
    }).then(reload);
  const drop = (name: string) =>
    confirmThen({
      verb: "Drop Collection",
      consequence: `${
        api.fullNameOf(keyspace(name))
      } is deleted for good, with its documents, indexes and views.`,
      details: <Dependents of={keyspace(name)} />,
      name,
      action: () => api.dropCollection(keyspace(name)),
    }).then(reload);

  const actions = manages && (
    <>
      <Button icon={Plus} onClick={() => edit()}>Add Collection</Button>
      <IconButton
        label="Drop Scope"
        icon={Trash2}
        disabled={scope.name === api.DEFAULT}
        onClick={dropScope}
      />
    </>
  );
  return (
    <Card
      title={
        <>
          {scope.name} <small>scope</small>
        </>
      }
      actions={actions}
    >
      <Table
        rows={scope.collections}
        rowKey={({ name }) => name}
        empty={<Empty title="No collections">Add a collection to keep documents in this scope.</Empty>}
        columns={[
          ["Collection", ({ name }) => <a href={href("documents", keyspace(name))}>{name}</a>, "wide"],
          ["Documents", ({ name }) => <DocumentCount keyspaces={[keyspace(name)]} />, "number"],
          ["Longest life", ({ maxTTL }) =>
            maxTTL > 0 ? `${count(maxTTL)} s` : maxTTL ? "No limit" : "As the bucket"],
          ["Actions", ({ name, maxTTL }) =>
            manages && (
              <>
                <IconButton
                  label="Edit"
                  icon={Pencil}
                  onClick={() => edit(name, maxTTL)}
                />
                <IconButton
                  label="Drop"
                  icon={Trash2}
                  onClick={() =>
                    drop(name)}
                />
              </>
            ), "buttons"],
        ]}
      />
    </Card>
  );
}

function ScopeDialog({ bucket, onClose }: { bucket: string } & Closable) {
  const [name, setName] = useState("");
  return (
    <FormDialog
      title="Add Scope"
      submit="Save"
      onSubmit={() => api.createScope(bucket, name)}
      onClose={onClose}
    >
      <TextField label="Name" required value={name} onChange={setName} />
    </FormDialog>
  );
}

function CollectionDialog({ keyspace, life, onClose }: { keyspace: api.Keyspace; life: number } & Closable) {
  const [collection, setCollection] = useState(keyspace.collection), [maxTTL, setMaxTTL] = useState(life);
  const exists = keyspace.collection !== "";
  return (
    <FormDialog
      title={exists ? "Edit Collection" : "Add Collection"}
      submit="Save"
      onSubmit={() =>
        (exists ? api.updateCollection : api.createCollection)({ ...keyspace, collection }, maxTTL)}
      onClose={onClose}
    >
      <TextField label="Name" required disabled={exists} value={collection} onChange={setCollection} />
      <NumberField
        label="Longest life of a document, in seconds"
        hint="0 follows the bucket, and -1 sets no limit."
        value={maxTTL}
        onChange={(seconds = 0) => setMaxTTL(seconds)}
      />
    </FormDialog>
  );
}

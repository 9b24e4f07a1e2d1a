/** The design documents: those in development, and those that are published. */

import { Plus, Sigma, Trash2 } from "lucide-preact";
import { useState } from "preact/hooks";
import {
  type Bucket,
  firstKeyspace,
  type Keyspace,
  keyspaceIn,
  listBuckets,
  nameOf,
} from "../../api/keyspaces.ts";
import * as api from "../../api/views.ts";
import { count } from "../../lib/format.ts";
import { LIVE_MS, SLOW_MS, useLoad } from "../../lib/hooks.ts";
import { href, navigate, setParams } from "../../lib/router.ts";
import type { ScreenProps } from "../props.ts";
import { Button, IconButton, TextField } from "../../ui/controls.tsx";
import { type Closable, confirmThen, FormDialog, openDialog } from "../../ui/dialog.tsx";
import { KeyspacePicker } from "../../ui/keyspace_picker.tsx";
import { Await, Badge, Card, Empty, Page, Problem, Progress, Tabs } from "../../ui/layout.tsx";
import { Table } from "../../ui/table.tsx";
import { CopyButton } from "./copy.tsx";

const STARTER = "function (doc, meta) {\n  emit(meta.id, null);\n}";

export function ViewsScreen({ params, session: { manages } }: ScreenProps) {
  const designs = useLoad(api.listDesigns, [], SLOW_MS), buckets = useLoad(listBuckets, []);
  const inStage = (stage: string) =>
    designs.data?.filter(({ name }) => api.isDevelopment(name) === (stage === "development")) ?? [];
  const { stage = !inStage("development").length && designs.data?.length ? "published" : "development" } =
    params;
  const create = (design?: api.Design) =>
    openDialog((close) => <ViewDialog buckets={buckets.data ?? []} design={design} onClose={close} />);
  const add = manages && (
    <Button kind="primary" icon={Plus} disabled={!buckets.data} onClick={() => create()}>
      Create Development View
    </Button>
  );
  return (
    <Page title="Views" actions={add}>
      <Tabs
        current={stage}
        onChange={(stage) => setParams({ stage }, { replace: true })}
        tabs={[
          ["development", "Development", inStage("development").length],
          ["published", "Published", inStage("published").length],
        ]}
      />
      <Await loaded={designs}>
        {() =>
          inStage(stage).length
            ? inStage(stage).map((design) => (
              <DesignCard
                key={`${nameOf(design)} ${design.name}`}
                design={design}
                manages={manages}
                onAdd={() => create(design)}
                reload={designs.reload}
              />
            ))
            : (
              <Card>
                <Empty icon={Sigma} title={`No ${stage} views`}>
                  A view is an index that a JavaScript map function fills and a reduce function sums up. Write
                  it in development, then publish it for applications to use.
                </Empty>
              </Card>
            )}
      </Await>
    </Page>
  );
}

export function BuildState({ status }: { status?: api.ViewStatus }) {
  if (!status) return null;
  if (status.error) {
    return (
      <span title={status.error}>
        <Badge tone="bad">stuck</Badge>
      </span>
    );
  }
  if (status.state === "building") return <Progress label="Building" fraction={status.progress} />;
  return <Badge tone={status.state === "ready" ? "good" : "busy"}>{status.state}</Badge>;
}

function DesignCard({ design, manages, onAdd, reload }: {
  design: api.Design;
  manages: boolean;
  onAdd(): void;
  reload(): void;
}) {
  const statuses = useLoad(() => api.statusOf(design, design.name), [], LIVE_MS);
  const status = (view: string) => statuses.data?.get(view);
  const editable = manages && api.isDevelopment(design.name), views = design.json.views ?? {};
  const remove = (view?: string) =>
    confirmThen({
      verb: view ? "Delete View" : "Delete Design Document",
      consequence: `The code of ${
        view ?? `every view in ${design.name}`
      } is deleted for good. Documents stay.`,
      action: async () =>
        view ? (await api.openView(design, design.name, view)).write() : api.deleteDesign(design),
    }).then(reload);
  const actions = manages && (
    <>
      {editable && <Button icon={Plus} onClick={onAdd}>Add View</Button>}
      <CopyButton keyspace={design} design={design.name} onDone={reload} />
      <IconButton label="Delete Design Document" icon={Trash2} onClick={() => remove()} />
    </>
  );
  return (
    <Card
      title={
        <>
          {design.name} <small>on {nameOf(design)}</small>
        </>
      }
      actions={actions}
    >
      <Problem error={statuses.error} />
      <Table
        rows={Object.keys(views)}
        empty={<Empty title="No views">This design document is empty.</Empty>}
        columns={[
          ["View", (view) => <a href={viewAddress(design, design.name, view)}>{view}</a>, "wide"],
          ["Reduce", (view) => <code>{views[view].reduce?.replace(/^[^_][^]*/, "function")}</code>],
          ["Rows", (view) => count(status(view)?.rows), "number"],
          ["Failures", (view) => count(status(view)?.failures.count), "number"],
          ["State", (view) => <BuildState status={status(view)} />],
          [
            "Actions",
            (view) =>
              editable && <IconButton label="Delete View" icon={Trash2} onClick={() => remove(view)} />,
            "buttons",
          ],
        ]}
      />
    </Card>
  );
}

export const viewAddress = (keyspace: Keyspace, design: string, view: string) =>
  href("views/detail", { ...keyspaceIn(keyspace), design, view });

function ViewDialog({ buckets, design, onClose }: { buckets: Bucket[]; design?: api.Design } & Closable) {
  const [keyspace, setKeyspace] = useState<Keyspace>(design ?? firstKeyspace(buckets));
  const [typed, setTyped] = useState(design?.name ?? ""), [view, setView] = useState("");
  const name = api.isDevelopment(typed) ? typed : api.DEVELOPMENT + typed;
  async function save() {
    if (!keyspace.bucket) throw new Error("A view needs a bucket: add one on the Buckets screen");
    const opened = await api.openView(keyspace, name, view);
    if (opened.value) throw new Error(`${name} already has a view named ${view}`);
    await opened.write({ map: STARTER });
    navigate(viewAddress(keyspace, name, view));
  }
  return (
    <FormDialog title="Create Development View" submit="Save" onSubmit={save} onClose={onClose}>
      <KeyspacePicker
        label="Keyspace"
        disabled={!!design}
        buckets={buckets}
        value={keyspace}
        onChange={setKeyspace}
      />
      <TextField
        label="Design document"
        hint={`A group of views that are published together. Its name gets the prefix ${api.DEVELOPMENT}.`}
        required
        disabled={!!design}
        value={typed}
        onChange={setTyped}
      />
      <TextField label="View name" required value={view} onChange={setView} />
    </FormDialog>
  );
}

/** The list of ingest pipelines. */

import { Plus, Trash2, Workflow } from "lucide-preact";
import { useState } from "preact/hooks";
import * as api from "../../api/ingest.ts";
import { count } from "../../lib/format.ts";
import { SLOW_MS, useLoad } from "../../lib/hooks.ts";
import { href } from "../../lib/router.ts";
import { Button, CheckField, IconButton } from "../../ui/controls.tsx";
import { type Closable, confirmThen, FormDialog, openDialog } from "../../ui/dialog.tsx";
import { Await, Card, Empty, Failures, Page } from "../../ui/layout.tsx";
import { Table } from "../../ui/table.tsx";

export function PipelinesScreen() {
  const loaded = useLoad(() => Promise.all([api.listPipelines(), api.attachedPipelines()]), [], SLOW_MS);
  const attached = [...loaded.data?.[1] ?? []];
  const remove = (name: string) =>
    confirmThen({
      verb: "Delete Pipeline",
      consequence: `${name} is deleted for good, and writes that name it will fail.`,
      action: () => api.deletePipeline(name),
    }).then(loaded.reload);
  const attach = (name: string) =>
    openDialog((close) => <AttachDialog name={name} attached={attached} onClose={close} />).then(
      loaded.reload,
    );
  const link = ({ name, definition }: api.Pipeline) => (
    <>
      <a href={href("pipelines/detail", { name })}>{name}</a>
      <small>{definition.description}</small>
    </>
  );
  const runsOn = ({ name }: api.Pipeline) =>
    attached.filter(([, both]) => Object.values(both).includes(name)).map(([index]) => index).join(", ");
  const buttons = ({ name }: api.Pipeline) => (
    <>
      <Button kind="quiet" onClick={() => attach(name)}>Attach</Button>
      <IconButton label="Delete" icon={Trash2} onClick={() => remove(name)} />
    </>
  );
  const add = (
    <a class="button primary" href={href("pipelines/detail")}>
      <Plus size={15} aria-hidden />Add Pipeline
    </a>
  );
  return (
    <Page title="Pipelines" actions={add}>
      <Await loaded={loaded}>
        {([rows]) => (
          <Card>
            <Table
              rows={rows}
              rowKey={({ name }) => name}
              empty={
                <Empty icon={Workflow} title="No pipelines yet">
                  A pipeline reshapes and enriches documents before they are stored. Definitions written for
                  Elasticsearch work as they are.
                </Empty>
              }
              columns={[
                ["Name", link, "wide"],
                ["Runs on writes to", (each) => runsOn(each) || <span class="muted">On request</span>],
                ["Processors", ({ definition }) => count(definition.processors?.length), "number"],
                ["Documents", (each) => count(each.count), "number"],
                ["Failed", ({ failed }) => <Failures count={failed} />, "number"],
                ["Actions", buttons, "buttons"],
              ]}
            />
          </Card>
        )}
      </Await>
    </Page>
  );
}

function AttachDialog(
  { name, attached, onClose }: { name: string; attached: [string, { default?: string }][] } & Closable,
) {
  const [changed, setChanged] = useState(new Map<string, boolean>());
  async function save() {
    for (const [index, { default: current }] of attached) {
      const wanted = changed.get(index) ?? current === name;
      if (wanted !== (current === name)) await api.setDefaultPipeline(index, wanted ? name : "");
    }
  }
  return (
    <FormDialog title={`Attach ${name}`} submit="Save" onSubmit={save} onClose={onClose}>
      <p>It becomes the default pipeline of these collections, and runs on what any API writes to them.</p>
      <div>
        {attached.map(([index, { default: current }]) => (
          <CheckField
            key={index}
            label={current && current !== name ? `${index}, in place of ${current}` : index}
            value={changed.get(index) ?? current === name}
            onChange={(wanted) => setChanged(new Map(changed).set(index, wanted))}
          />
        ))}
      </div>
    </FormDialog>
  );
}

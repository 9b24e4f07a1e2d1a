/** Enrich policies: the look-up tables that pipelines add reference data from. */

import { Combine, Pencil, Play, Plus, Trash2 } from "lucide-preact";
import { useState } from "preact/hooks";
import * as api from "../../api/ingest.ts";
import { keyspacesOf, listBuckets, nameOf } from "../../api/keyspaces.ts";
import { splitList } from "../../lib/format.ts";
import { SLOW_MS, useAction, useFields, useLoad } from "../../lib/hooks.ts";
import { parseInput } from "../../lib/json.ts";
import { Button, CheckField, IconButton, SelectField, TextField } from "../../ui/controls.tsx";
import { type Closable, confirmThen, FormDialog, openDialog } from "../../ui/dialog.tsx";
import { Await, Badge, Card, Empty, Page, Problem } from "../../ui/layout.tsx";
import { Table } from "../../ui/table.tsx";
import { toast } from "../../ui/toast.ts";

const listed = (names: string | string[] = []) => [names].flat().join(", ");

export function PoliciesScreen() {
  const policies = useLoad(api.listPolicies, [], SLOW_MS), action = useAction();
  const [executing, setExecuting] = useState("");
  const edit = (policy?: api.Policy) =>
    openDialog((close) => <PolicyDialog policy={policy} onClose={close} />).then(policies.reload);
  const remove = ({ name }: api.Policy) =>
    confirmThen({
      verb: "Delete Policy",
      consequence: `${name} and its look-up table are deleted. The source documents stay.`,
      action: () => api.deletePolicy(name),
    }).then(policies.reload);
  const execute = ({ name }: api.Policy) =>
    action.run(async () => {
      setExecuting(name);
      await api.executePolicy(name);
      toast(`Executed ${name}`);
    });
  const buttons = (policy: api.Policy) => (
    <>
      <Button icon={Play} disabled={action.busy} onClick={() => execute(policy)}>
        {action.busy && executing === policy.name ? "Executing…" : "Execute"}
      </Button>
      <IconButton label="Edit" icon={Pencil} onClick={() => edit(policy)} />
      <IconButton label="Delete" icon={Trash2} onClick={() => remove(policy)} />
    </>
  );
  return (
    <Page
      title="Enrich Policies"
      actions={
        <Button
          kind="primary"
          icon={Plus}
          onClick={() => edit()}
        >
          Add Policy
        </Button>
      }
    >
      <Problem error={action.error} />
      <Await loaded={policies}>
        {(rows) => (
          <Card>
            <Table
              rows={rows}
              rowKey={({ name }) => name}
              empty={
                <Empty icon={Combine} title="No enrich policies yet">
                  A policy turns reference data into a look-up table. Add one and execute it, and a pipeline's
                  enrich processor can add its fields to other documents.
                </Empty>
              }
              columns={[
                ["Name", ({ name, live }) => <>{name} {live && <Badge tone="good">live</Badge>}</>],
                ["Type", ({ kind }) => kind],
                ["Source", ({ indices }) => listed(indices)],
                ["Matches on", ({ match_field }) => <code>{listed(match_field)}</code>],
                ["Adds", ({ enrich_fields }) => <code>{listed(enrich_fields)}</code>, "wide"],
                ["Actions", buttons, "buttons"],
              ]}
            />
          </Card>
        )}
      </Await>
    </Page>
  );
}

function PolicyDialog({ policy, onClose }: { policy?: api.Policy } & Closable) {
  const [fields, set] = useFields({
    name: policy?.name ?? "",
    kind: policy?.kind ?? "match",
    indices: listed(policy?.indices),
    match: listed(policy?.match_field),
    added: listed(policy?.enrich_fields),
    query: JSON.stringify(policy?.query) ?? "",
    live: policy?.live ?? false,
  });
  const sources = keyspacesOf(useLoad(listBuckets, []).data ?? []).map(nameOf);
  const text = (name: "name" | "indices" | "match" | "added" | "query") => ({
    value: fields[name],
    onChange: (value: string) => set({ [name]: value }),
  });
  async function save() {
    const { name, kind, live } = fields;
    await api.putPolicy({
      name,
      kind,
      live,
      indices: splitList(fields.indices),
      match_field: splitList(fields.match),
      enrich_fields: splitList(fields.added),
      query: fields.query.trim() ? parseInput(fields.query, "The filter") : undefined,
    }, !!policy);
    toast("Saved the policy. Execute it to build its table.");
  }
  return (
    <FormDialog title={policy ? "Edit Policy" : "Add Policy"} submit="Save" onSubmit={save} onClose={onClose}>
      <TextField label="Name" required disabled={!!policy} {...text("name")} />
      <SelectField
        label="Type"
        options={[["match", "Match a value"], ["range", "Match a range"], ["geo_match", "Match a shape"]]}
        value={fields.kind}
        onChange={(kind) =>
          set({ kind })}
      />
      <TextField
        label="Source"
        hint="The collections that hold the reference data."
        required
        list="sources"
        {...text("indices")}
      />
      <datalist id="sources">{sources.map((name) => <option key={name} value={name} />)}</datalist>
      <TextField label="Match field" required {...text("match")} />
      <TextField label="Fields to add" hint="Separate them with commas." required {...text("added")} />
      <TextField
        label="Filter"
        class="mono"
        placeholder='Optional: {"term": {"active": true}}'
        {...text("query")}
      />
      <CheckField
        label="Live: follow changes to the source"
        value={fields.live}
        onChange={(live) =>
          set({ live })}
      />
    </FormDialog>
  );
}

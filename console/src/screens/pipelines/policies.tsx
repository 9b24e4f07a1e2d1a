/** Enrich policies: the look-up tables that pipelines add reference data from. */

import { Combine, Pencil, Play, Plus, Trash2 } from "lucide-preact";
import { useState } from "preact/hooks";
import * as api from "../../api/ingest.ts";
import { fromNow, plural } from "../../lib/format.ts";
import { SLOW_MS, useAction, useLoad } from "../../lib/hooks.ts";
import { Button, IconButton } from "../../ui/controls.tsx";
import { confirmThen, openDialog } from "../../ui/dialog.tsx";
import { Await, Badge, Card, Empty, Notice, Page, Problem } from "../../ui/layout.tsx";
import { Table } from "../../ui/table.tsx";
import { toast } from "../../ui/toast.ts";
import { listed, PolicyDialog } from "./policy_form.tsx";

const TONES = { not_executed: "warning", executing: "busy", ready: "good" } as const;

export function PoliciesScreen() {
  const policies = useLoad(() => Promise.all([api.listPolicies(), api.policyStatuses()]), [], SLOW_MS);
  const statuses = policies.data?.[1] ?? new Map<string, api.PolicyStatus>(), action = useAction();
  const [executing, setExecuting] = useState("");
  const edit = (policy?: api.Policy) =>
    openDialog((close) => <PolicyDialog name={policy?.name} onClose={close} />).then(policies.reload);
  const remove = ({ name }: api.Policy) =>
    confirmThen({
      verb: "Delete Policy",
      consequence: `${name} and its look-up table are deleted. The source documents stay.`,
      action: () => api.deletePolicy(name),
    }).then(policies.reload);
  const execute = ({ name }: api.Policy) =>
    action.run(async () => {
      setExecuting(name);
      await api.executePolicy(name).finally(policies.reload);
      toast(`Executed ${name}`);
    });
  function table({ name }: api.Policy) {
    const { rows, executed_at: time } = statuses.get(name) ?? {};
    return (
      <>
        {rows != null && plural(rows, "row")} <small>{time && `built ${fromNow(time)}`}</small>
      </>
    );
  }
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
      {[...statuses.values()].map((status) => <Warnings key={status.name} status={status} />)}
      <Await loaded={policies}>
        {([rows]) => (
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
                ["Name", ({ name, kind, live }) => (
                  <>
                    {name} <small>{kind}, {live ? "live" : "snapshot"}</small>
                  </>
                )],
                ["Source", ({ indices, match_field }) => (
                  <>
                    {listed(indices)} <small>matched on {listed(match_field)}</small>
                  </>
                )],
                ["Adds", ({ enrich_fields }) => <code>{listed(enrich_fields)}</code>, "wide"],
                ["State", ({ name }) => <State status={statuses.get(name)} />],
                ["Table", table],
                ["Actions", buttons, "buttons"],
              ]}
            />
          </Card>
        )}
      </Await>
    </Page>
  );
}

function State({ status }: { status?: api.PolicyStatus }) {
  if (!status) return null;
  if (status.error) return <Badge tone="bad">out of date</Badge>;
  return <Badge tone={TONES[status.state]}>{status.state.replace("_", " ")}</Badge>;
}

const Warnings = ({ status: { name, error, absent_fields: absent } }: { status: api.PolicyStatus }) => (
  <>
    <Problem error={error && `${name}: ${error}`} />
    {absent.length > 0 && (
      <Notice tone="warning">
        When {name} was executed, no source document had <code>{listed(absent)}</code>. Is that misspelt?
      </Notice>
    )}
  </>
);

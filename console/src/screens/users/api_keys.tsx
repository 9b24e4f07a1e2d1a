/** API keys, which stand in for a user's password. */

import { Plus, Trash2 } from "lucide-preact";
import { useState } from "preact/hooks";
import * as api from "../../api/accounts.ts";
import { fromNow } from "../../lib/format.ts";
import { SLOW_MS, useFields, useLoad } from "../../lib/hooks.ts";
import { Button, IconButton, SelectField, TextField } from "../../ui/controls.tsx";
import { CopyField } from "../../ui/copy_field.tsx";
import { type Closable, confirmThen, Dialog, FormDialog, openDialog } from "../../ui/dialog.tsx";
import { Await, Card, Empty } from "../../ui/layout.tsx";
import { Table } from "../../ui/table.tsx";

export function ApiKeys({ onlyOwn = false }: { onlyOwn?: boolean }) {
  const keys = useLoad(() => api.listApiKeys(onlyOwn), [], SLOW_MS);
  const create = () => openDialog((close) => <KeyDialog onClose={close} />).then(keys.reload);
  const revoke = ({ id, name }: api.ApiKey) =>
    confirmThen({
      verb: "Revoke Key",
      consequence: `Whatever uses ${name} is refused from now on.`,
      action: () => api.revokeApiKey(id),
    }).then(keys.reload);
  return (
    <Card title="API keys" actions={<Button icon={Plus} onClick={create}>Create Key</Button>}>
      <Await loaded={keys}>
        {(rows) => (
          <Table
            rows={rows}
            rowKey={({ id }) => id}
            empty={
              <Empty title="No API keys">
                A key lets a program act with your rights, without your password.
              </Empty>
            }
            columns={[
              ["Name", ({ name }) => name, "wide"],
              ["User", ({ username }) => username],
              ["Created", ({ creation }) => fromNow(creation / 1000)],
              ["Expires", ({ expiration }) => expiration ? fromNow(expiration / 1000) : "Never"],
              ["Actions", (key) => (
                <IconButton
                  label="Revoke"
                  icon={Trash2}
                  onClick={() => revoke(key)}
                />
              ), "buttons"],
            ]}
          />
        )}
      </Await>
    </Card>
  );
}

function KeyDialog({ onClose }: Closable) {
  const [{ name, life }, set] = useFields({ name: "", life: "90d" }),
    [secret, setSecret] = useState<string>();
  async function create() {
    setSecret(await api.createApiKey(name, life || undefined));
    return false;
  }
  if (secret) {
    return (
      <Dialog title={name} onClose={onClose}>
        <div class="dialog-body">
          <CopyField
            label="Key"
            hint="Copy it now: it is not shown again. Send it as Authorization: ApiKey …"
            value={secret}
          />
        </div>
      </Dialog>
    );
  }
  return (
    <FormDialog title="Create API Key" submit="Create" onSubmit={create} onClose={onClose}>
      <TextField label="Name" required value={name} onChange={(name) => set({ name })} />
      <SelectField
        label="Expires"
        options={[["1d", "In a day"], ["90d", "In 90 days"], ["365d", "In a year"], ["", "Never"]]}
        value={life}
        onChange={(life) => set({ life })}
      />
    </FormDialog>
  );
}

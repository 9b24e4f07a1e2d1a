/** The forms for a user and for a group. */

import { Plus } from "lucide-preact";
import { useState } from "preact/hooks";
import * as api from "../../api/accounts.ts";
import { ANY, listBuckets } from "../../api/keyspaces.ts";
import { useFields, useLoad } from "../../lib/hooks.ts";
import { Button, CheckField, SelectField, TextField } from "../../ui/controls.tsx";
import { type Closable, FormDialog } from "../../ui/dialog.tsx";
import { Repeated } from "../../ui/repeated.tsx";

export function UserDialog({ user, groups, onClose }: { user?: api.User; groups: api.Group[] } & Closable) {
  const own = user?.roles.filter(({ origins }) => origins?.some(({ type }) => type === "user")) ?? [];
  const [fields, set] = useFields<api.User>({ id: "", name: "", groups: [], ...user, roles: own });
  const [password, setPassword] = useState("");
  async function save() {
    if (!user) refuseTaken(fields.id, await api.listUsers());
    await api.saveUser(fields, password || undefined);
  }
  const join = (id: string) => (member: boolean) =>
    set({ groups: member ? [...fields.groups, id] : fields.groups.filter((other) => other !== id) });
  return (
    <FormDialog title={user ? "Edit User" : "Add User"} submit="Save" onSubmit={save} onClose={onClose}>
      <TextField
        label="User name"
        required
        disabled={!!user}
        value={fields.id}
        onChange={(id) => set({ id })}
      />
      <TextField label="Full name" value={fields.name} onChange={(name) => set({ name })} />
      <TextField
        label="Password"
        type="password"
        autocomplete="new-password"
        required={!user}
        hint={user && "Leave it empty to keep the present one. A new one ends the user's sessions."}
        value={password}
        onChange={setPassword}
      />
      <Roles roles={fields.roles} onChange={(roles) => set({ roles })} />
      <fieldset hidden={!groups.length}>
        <legend>Groups</legend>
        {groups.map(({ id }) => (
          <CheckField key={id} label={id} value={fields.groups.includes(id)} onChange={join(id)} />
        ))}
      </fieldset>
    </FormDialog>
  );
}

export function GroupDialog({ group, onClose }: { group?: api.Group } & Closable) {
  const [fields, set] = useFields<api.Group>(group ?? { id: "", description: "", roles: [] });
  async function save() {
    if (!group) refuseTaken(fields.id, await api.listGroups());
    await api.saveGroup(fields);
  }
  return (
    <FormDialog title={group ? "Edit Group" : "Add Group"} submit="Save" onSubmit={save} onClose={onClose}>
      <TextField
        label="Name"
        required
        disabled={!!group}
        value={fields.id}
        onChange={(id) =>
          set({ id })}
      />
      <TextField
        label="Description"
        value={fields.description}
        onChange={(description) =>
          set({ description })}
      />
      <Roles
        roles={fields.roles}
        onChange={(roles) =>
          set({ roles })}
      />
    </FormDialog>
  );
}

/** The API would replace the other without a word. */
function refuseTaken(name: string, existing: { id: string }[]) {
  if (existing.some(({ id }) => id === name)) throw new Error(`The name ${name} is taken`);
}

function Roles({ roles, onChange }: { roles: api.Role[]; onChange(roles: api.Role[]): void }) {
  const buckets = useLoad(listBuckets, []).data?.map(({ name }) => name) ?? [];
  const kinds = useLoad(api.listRoles, []).data ?? [];
  return (
    <>
      <Repeated kind="Role" rows={roles} onChange={onChange}>
        {({ role, bucket_name }, set) => (
          <>
            <SelectField
              label="Role"
              options={kinds.map(({ role, name }) => [role, name] as const)}
              value={role}
              onChange={(role) => set({ role })}
            />
            <SelectField<string>
              label="Bucket"
              options={[[ANY, "Every bucket"], ...buckets]}
              disabled={!api.isForBuckets(role)}
              value={api.isForBuckets(role) ? bucket_name : ANY}
              onChange={(bucket_name) => set({ bucket_name })}
            />
          </>
        )}
      </Repeated>
      <div class="actions">
        <Button icon={Plus} onClick={() => onChange([...roles, { role: "data_reader" }])}>Add Role</Button>
      </div>
    </>
  );
}

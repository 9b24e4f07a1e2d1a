/** The forms for a user and for a group. */

import { Plus } from "lucide-preact";
import { useState } from "preact/hooks";
import * as api from "../../api/accounts.ts";
import { ANY, listBuckets } from "../../api/keyspaces.ts";
import { useFields, useLoad } from "../../lib/hooks.ts";
import { Button, CheckField, SelectField, TextField } from "../../ui/controls.tsx";
import { type Closable, FormDialog } from "../../ui/dialog.tsx";
import { Repeated } from "../../ui/repeated.tsx";

export function UserDialog(
  { user, isOwn, groups, onClose }: { user?: api.User; isOwn: boolean; groups: api.Group[] } & Closable,
) {
  const own = user?.roles.filter(({ origins }) => origins?.some(({ type }) => type === "user")) ?? [];
  const [fields, set] = useFields<api.User>({ id: "", name: "", groups: [], ...user, roles: own });
  const [password, setPassword] = useState("");
  const [present, setPresent] = useState("");
  async function save() {
    if (!user) refuseTaken(fields.id, await api.listUsers());
    await api.saveUser(fields, password || undefined, present || undefined);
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
      {isOwn && password && (
        <TextField
          label="Present password"
          type="password"
          autocomplete="current-password"
          required
          value={present}
          onChange={setPresent}
        />
      )}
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
  const kinds = useLoad(api.listRoles, []).data ?? [];
  const everywhere = { bucket_name: ANY, scope_name: ANY, collection_name: ANY };
  /** Keeps as much of the keyspace as the other kind of role can name. */
  function retyped(old: api.Role, role: string): api.Role {
    const kind = kinds.find((kind) => kind.role === role);
    const kept = (part: keyof typeof everywhere) => kind?.[part] && (old[part] ?? ANY);
    return {
      role,
      bucket_name: kept("bucket_name"),
      scope_name: kept("scope_name"),
      collection_name: kept("collection_name"),
    };
  }
  return (
    <>
      <Repeated kind="Role" rows={roles} onChange={onChange}>
        {(row, set) => (
          <>
            <SelectField
              label="Role"
              options={kinds.map(({ role, name }) => [role, name] as const)}
              value={row.role}
              onChange={(role) => set(retyped(row, role))}
            />
            <RoleKeyspace role={row} onChange={set} />
          </>
        )}
      </Repeated>
      <div class="actions">
        <Button icon={Plus} onClick={() => onChange([...roles, { role: "data_reader", ...everywhere }])}>
          Add Role
        </Button>
      </div>
    </>
  );
}

function RoleKeyspace({ role, onChange }: { role: api.Role; onChange(part: Partial<api.Role>): void }) {
  const { bucket_name = ANY, scope_name = ANY, collection_name = ANY } = role;
  const buckets = useLoad(listBuckets, []).data ?? [];
  const scopes = buckets.find(({ name }) => name === bucket_name)?.scopes ?? [];
  const collections = scopes.find(({ name }) => name === scope_name)?.collections ?? [];
  const anyCollection = { collection_name: role.collection_name && ANY };
  return (
    <>
      <SelectField<string>
        label="Bucket"
        options={[[ANY, "Every bucket"], ...buckets.map(({ name }) => name)]}
        disabled={!role.bucket_name}
        value={bucket_name}
        onChange={(bucket_name) => onChange({ bucket_name, scope_name: ANY, ...anyCollection })}
      />
      <SelectField<string>
        label="Scope"
        options={[[ANY, "Every scope"], ...scopes.map(({ name }) => name)]}
        disabled={bucket_name === ANY}
        value={scope_name}
        onChange={(scope_name) => onChange({ scope_name, ...anyCollection })}
      />
      <SelectField<string>
        label="Collection"
        options={[[ANY, "Every collection"], ...collections.map(({ name }) => name)]}
        disabled={scope_name === ANY || !role.collection_name}
        value={collection_name}
        onChange={(collection_name) => onChange({ collection_name })}
      />
    </>
  );
}

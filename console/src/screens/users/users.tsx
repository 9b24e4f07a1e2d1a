/** Who may sign in, and what they may do. */

import { Pencil, Plus, Trash2 } from "lucide-preact";
import * as api from "../../api/accounts.ts";
import { SLOW_MS, useLoad } from "../../lib/hooks.ts";
import { Button, IconButton } from "../../ui/controls.tsx";
import { confirmThen, openDialog } from "../../ui/dialog.tsx";
import { Await, Card, Empty, Page } from "../../ui/layout.tsx";
import { Table } from "../../ui/table.tsx";
import type { ScreenProps } from "../props.ts";
import { ApiKeys } from "./api_keys.tsx";
import { GroupDialog, UserDialog } from "./forms.tsx";

export function UsersScreen({ session }: ScreenProps) {
  const loaded = useLoad(() => Promise.all([api.listUsers(), api.listGroups()]), [], SLOW_MS);
  const [users = [], groups = []] = loaded.data ?? [];
  const editUser = (user?: api.User) =>
    openDialog((close) => (
      <UserDialog user={user} isOwn={user?.id === session.user} groups={groups} onClose={close} />
    )).then(loaded.reload);
  const editGroup = (group?: api.Group) =>
    openDialog((close) => <GroupDialog group={group} onClose={close} />).then(loaded.reload);
  const deleteUser = ({ id }: api.User) =>
    confirmThen({
      verb: "Delete User",
      consequence: `${id} is signed out everywhere, and their API keys stop working.`,
      name: id,
      action: () => api.deleteUser(id),
    }).then(loaded.reload);
  const deleteGroup = ({ id }: api.Group) =>
    confirmThen({
      verb: "Delete Group",
      consequence: `The members of ${id} lose the roles that it gave them.`,
      action: () => api.deleteGroup(id),
    }).then(loaded.reload);

  return (
    <Page
      title="Users"
      actions={
        <Button
          kind="primary"
          icon={Plus}
          onClick={() => editUser()}
        >
          Add User
        </Button>
      }
    >
      <Await loaded={loaded}>
        {() => (
          <>
            <Card>
              <Table
                rows={users}
                rowKey={({ id }) => id}
                columns={[
                  ["User", ({ id, name }) => (
                    <>
                      {id} <small>{name}</small>
                    </>
                  )],
                  ["Roles", roles, "wide"],
                  ["Groups", ({ groups }) => groups.join(", ")],
                  ["Actions", buttons(editUser, deleteUser), "buttons"],
                ]}
              />
            </Card>
            <Card title="Groups" actions={<Button icon={Plus} onClick={() => editGroup()}>Add Group</Button>}>
              <Table
                rows={groups}
                rowKey={({ id }) => id}
                empty={<Empty title="No groups">A group gives the same roles to all its members.</Empty>}
                columns={[
                  ["Group", ({ id, description }) => (
                    <>
                      {id} <small>{description}</small>
                    </>
                  )],
                  ["Roles", roles, "wide"],
                  ["Actions", buttons(editGroup, deleteGroup), "buttons"],
                ]}
              />
            </Card>
            <ApiKeys />
          </>
        )}
      </Await>
    </Page>
  );
}

const roles = ({ roles }: { roles: api.Role[] }) => (
  <code>{roles.map(api.roleText).join(", ") || "none"}</code>
);

function buttons<T>(edit: (row: T) => void, remove: (row: T) => void) {
  return (row: T) => (
    <>
      <IconButton label="Edit" icon={Pencil} onClick={() => edit(row)} />
      <IconButton label="Delete" icon={Trash2} onClick={() => remove(row)} />
    </>
  );
}

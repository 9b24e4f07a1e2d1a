/** Users, groups and API keys. */

import { get, path, request } from "./http.ts";
import { ELASTIC } from "./ingest.ts";

export interface Role {
  role: string;
  /** A role has only those of these three that its kind can name. */
  bucket_name?: string;
  scope_name?: string;
  collection_name?: string;
  /** Whether a user holds it in their own right, or through a group. */
  origins?: { type: "user" | "group" }[];
}

export interface User {
  id: string;
  name: string;
  roles: Role[];
  groups: string[];
}

export interface Group {
  id: string;
  description: string;
  roles: Role[];
}

/** Times are in milliseconds. */
export interface ApiKey {
  id: string;
  name: string;
  username: string;
  creation: number;
  expiration?: number;
}

const KEYS = `${ELASTIC}/_security/api_key`;

const userPath = (id: string) => path`/settings/rbac/users/local/${id}`;
const groupPath = (id: string) => path`/settings/rbac/groups/${id}`;

export function roleText({ role, bucket_name, scope_name, collection_name }: Role): string {
  const narrower = [scope_name, collection_name].filter((name) => name && name !== "*");
  return bucket_name ? `${role}[${[bucket_name, ...narrower].join(":")}]` : role;
}

export const listRoles = () => get<(Role & { name: string; desc: string })[]>("/settings/rbac/roles");

export const listUsers = () => get<User[]>("/settings/rbac/users");

/** Without a password, the user keeps theirs. Changing your own takes the present one. */
export const saveUser = ({ id, name, roles, groups }: User, password?: string, current_password?: string) =>
  request("PUT", userPath(id), {
    form: { name, password, current_password, roles: roles.map(roleText).join(), groups: groups.join() },
  });

export const deleteUser = (id: string) => request("DELETE", userPath(id));

export const changeOwnPassword = (current_password: string, password: string) =>
  request("POST", "/controller/changePassword", { form: { current_password, password } });

export const listGroups = () => get<Group[]>("/settings/rbac/groups");

export const saveGroup = ({ id, description, roles }: Group) =>
  request("PUT", groupPath(id), { form: { description, roles: roles.map(roleText).join() } });

export const deleteGroup = (id: string) => request("DELETE", groupPath(id));

export const listApiKeys = async (onlyOwn: boolean) =>
  (await get<{ api_keys: ApiKey[] }>(KEYS, { query: { owner: onlyOwn } })).api_keys;

export const createApiKey = async (name: string, expiration?: string) =>
  (await request<{ encoded: string }>("POST", KEYS, { json: { name, expiration } })).encoded;

export const revokeApiKey = (id: string) => request("DELETE", KEYS, { json: { ids: [id] } });

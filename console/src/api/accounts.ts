/** Users, groups and API keys. */

import { get, path, request } from "./http.ts";
import { ELASTIC } from "./ingest.ts";

export interface Role {
  role: string;
  bucket_name?: string;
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

export const isForBuckets = (role: string) => role.startsWith("data_");

export const roleText = ({ role, bucket_name = "*" }: Role) =>
  isForBuckets(role) ? `${role}[${bucket_name}]` : role;

export const listRoles = () => get<{ role: string; name: string; desc: string }[]>("/settings/rbac/roles");

export const listUsers = () => get<User[]>("/settings/rbac/users");

/** Without a password, the user keeps theirs. */
export const saveUser = ({ id, name, roles, groups }: User, password?: string) =>
  request("PUT", userPath(id), {
    form: { name, password, roles: roles.map(roleText).join(), groups: groups.join() },
  });

export const deleteUser = (id: string) => request("DELETE", userPath(id));

export const changeOwnPassword = (password: string) =>
  request("POST", "/controller/changePassword", { form: { password } });

export const listGroups = () => get<Group[]>("/settings/rbac/groups");

export const saveGroup = ({ id, description, roles }: Group) =>
  request("PUT", groupPath(id), { form: { description, roles: roles.map(roleText).join() } });

export const deleteGroup = (id: string) => request("DELETE", groupPath(id));

export const listApiKeys = async (onlyOwn: boolean) =>
  (await get<{ api_keys: ApiKey[] }>(KEYS, { query: { owner: onlyOwn } })).api_keys;

export const createApiKey = async (name: string, expiration?: string) =>
  (await request<{ encoded: string }>("POST", KEYS, { json: { name, expiration } })).encoded;

export const revokeApiKey = (id: string) => request("DELETE", KEYS, { json: { ids: [id] } });

/** Signing in and out. The server sets a cookie, and the token that goes with it is kept here. */

import { get, request, TOKEN_KEY } from "./http.ts";
import type { Keyspace } from "./keyspaces.ts";

export interface Session {
  user: string;
  manages: boolean;
  /** For each action, the paths of bucket, scope and collection under which it is allowed. */
  rights: Partial<Record<Right, string[][]>>;
}

export type Right = "list" | "read" | "write" | "index" | "watch" | "manage";

/** Without a keyspace: whether the user may do that anywhere. */
export function may({ rights }: Session, right: Right, keyspace?: Keyspace): boolean {
  const path = keyspace && [keyspace.bucket, keyspace.scope, keyspace.collection];
  return (rights[right] ?? []).some((granted) =>
    !path || granted.every((name, depth) => name === path[depth])
  );
}

const SESSION = "/ui/session";

export const currentSession = () => get<Session | null>(SESSION);

export async function signIn(user: string, password: string): Promise<Session> {
  const form = { user, password };
  const { token, ...session } = await request<Session & { token: string }>("POST", SESSION, { form });
  localStorage.setItem(TOKEN_KEY, token);
  return session;
}

export async function signOut() {
  await request("DELETE", SESSION);
  localStorage.removeItem(TOKEN_KEY);
}

/** Signing in and out. The server sets a cookie, and the token that goes with it is kept here. */

import { get, request, TOKEN_KEY } from "./http.ts";

export interface Session {
  user: string;
  manages: boolean;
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

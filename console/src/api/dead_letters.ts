/** The events that a function or a Python handler failed on. Both keep them in the same way. */

import { type Options, path, request } from "./http.ts";

/** Whose letters are meant. */
export interface Owner {
  address: string;
  query?: Options["query"];
}

export interface DeadLetter {
  id: string;
  event: string;
  key: string;
  error: string;
  failed_at: number;
  attempts: number;
  /** A newer change of its key has been handled since. */
  overtaken: boolean;
}

/** Without an id, it is about every letter. */
function call<T = void>(method: string, owner: Owner, id?: string, tail = "", options: Options = {}) {
  const address = `${owner.address}/dead-letters${id ? path`/${id}` : ""}${tail}`;
  return request<T>(method, address, { ...options, query: { ...owner.query, ...options.query } });
}

export const listDeadLetters = (owner: Owner, limit: number, after?: string) =>
  call<{ total: number; dead_letters: DeadLetter[] }>("GET", owner, undefined, "", {
    query: { limit, after },
  });

export const getDeadLetter = (owner: Owner, id: string) =>
  call<{ stack: string; doc?: unknown; context?: unknown; request?: unknown }>("GET", owner, id, "", {
    exact: true,
  });

export const replayDeadLetters = (owner: Owner, id?: string) =>
  call<{ count: number }>("POST", owner, id, "/replay");

export const discardDeadLetters = (owner: Owner, id?: string) => call("DELETE", owner, id);

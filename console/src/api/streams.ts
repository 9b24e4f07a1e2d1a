/** The change stream, and the subscriptions that keep a place in it. */

import { parseExact } from "../lib/json.ts";
import { linesOf } from "../lib/lines.ts";
import { ApiError, get, path, request, send } from "./http.ts";
import { collectionPath, type Keyspace, keyspaceOf } from "./keyspaces.ts";

export interface DocumentChange {
  id: string;
  operation: "create" | "update" | "delete" | "expire";
  document: unknown;
  previous: unknown;
  document_base64?: string;
  previous_base64?: string;
  cursor: string;
}

export interface Subscription {
  name: string;
  keyspace: Keyspace;
  owner: string;
  filter: string | null;
  backlog: number;
  held_versions: number;
  held_bytes: number;
  /** It is a Python handler, and has the fields below. */
  handler: boolean;
  state: "running" | "stopped" | "paused";
  consumers: string[];
  handled: number;
  failed: number;
  retries: number;
  dead_letters: number;
}

/** Changes in the batches in which they arrive, each with the cursor to go on from. */
export async function* followChanges(
  keyspace: Keyspace,
  since: string,
  filter: string | undefined,
  signal: AbortSignal,
) {
  const response = await send("GET", `${collectionPath(keyspace)}/changes`, {
    query: { since, filter },
    signal,
  });
  for await (const lines of linesOf(response)) {
    if (!lines.length) continue;
    const last = JSON.parse(lines.at(-1)!);
    if (last.error) throw new ApiError(last.status, last);
    // They stay text, since only the few that are shown need parsing.
    yield { cursor: last.cursor as string, lines: lines.filter((line) => line.includes('"operation"')) };
  }
}

export const parseChange = (line: string) => parseExact(line) as DocumentChange;

export const subscriptionPath = ({ keyspace, name }: Pick<Subscription, "keyspace" | "name">) =>
  collectionPath(keyspace) + path`/subscriptions/${name}`;

export async function listSubscriptions(): Promise<Subscription[]> {
  type Reply = { subscriptions: (Omit<Subscription, "keyspace"> & { keyspace: string })[] };
  const { subscriptions } = await get<Reply>("/tidemill/subscriptions");
  return subscriptions.map((each) => ({ ...each, keyspace: keyspaceOf(each.keyspace) }));
}

export const pauseHandler = (handler: Subscription, paused: boolean) =>
  request("PUT", subscriptionPath(handler), { json: { paused } });

export const deleteSubscription = (subscription: Subscription) =>
  request("DELETE", subscriptionPath(subscription));

/** Keeping the latest changes of a collection as they happen. */

import { useEffect, useRef, useState } from "preact/hooks";
import { ApiError } from "../../api/http.ts";
import type { Keyspace } from "../../api/keyspaces.ts";
import { type DocumentChange, followChanges, parseChange } from "../../api/streams.ts";

export const MOST_KEPT = 100;
const DRAW_EVERY_MS = 200, RECONNECT_MS = 2000;

export interface Arrival extends DocumentChange {
  /** Counts from 1. */
  number: number;
  /** When it came, in seconds. */
  at: number;
}

/** The newest first. While it is not `live` it keeps its place, and it goes on from there. */
export function useTail(keyspace: Keyspace, filter: string | undefined, live: boolean) {
  const [arrivals, setArrivals] = useState<Arrival[]>([]);
  const [connection, setConnection] = useState<{ open: boolean; error?: Error }>({ open: false });
  const place = useRef({ cursor: "now", seen: 0 });

  useEffect(() => {
    if (!live) return;
    const leaving = new AbortController();
    let waiting: string[] = [];
    function draw() {
      if (!waiting.length) return;
      const at = Date.now() / 1000, { seen } = place.current;
      const newest = waiting.toReversed().map((line, age) => ({
        ...parseChange(line),
        number: seen - age,
        at,
      }));
      waiting = [];
      setArrivals((older) => [...newest, ...older].slice(0, MOST_KEPT));
    }
    async function follow() {
      for await (
        const { cursor, lines } of followChanges(keyspace, place.current.cursor, filter, leaving.signal)
      ) {
        place.current = { cursor, seen: place.current.seen + lines.length };
        waiting = waiting.concat(lines).slice(-MOST_KEPT);
        setConnection((old) => old.open ? old : { open: true });
      }
    }
    async function keepFollowing() {
      while (!leaving.signal.aborted) {
        const error: Error | undefined = await follow().catch((error) => error);
        if (leaving.signal.aborted) return;
        setConnection({ open: false, error });
        if (isFinal(error)) return void (place.current.cursor = "now");
        await new Promise((resolve) => setTimeout(resolve, RECONNECT_MS));
      }
    }
    const drawing = setInterval(draw, DRAW_EVERY_MS);
    keepFollowing();
    return () => {
      leaving.abort();
      clearInterval(drawing);
      draw();
      setConnection({ open: false });
    };
  }, [live]);
  return { arrivals, ...connection };
}

/** A session that has ended is not, as the user may sign in again. */
const isFinal = (error?: Error) => error instanceof ApiError && error.status < 500 && error.status !== 401;

/** State that comes from the server, from an action under way, or from the browser's storage. */

import { useEffect, useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";

export const LIVE_MS = 1000;
export const SLOW_MS = 3000;
/** A slow answer is asked for less often, so that an open tab never keeps the server busy. */
const REST_FACTOR = 5;
const SETTLE_MS = 400;

const isUnseen = () => document.hidden || document.querySelector(".sign-in") !== null;

export interface Loaded<T> {
  data?: T;
  error?: Error;
  reload: () => void;
}

/** Load whenever the inputs change, and again `everyMs` after each answer while the screen is seen. */
export function useLoad<T>(
  load: (signal: AbortSignal) => Promise<T>,
  inputs: unknown[],
  everyMs?: number,
): Loaded<T> {
  const identity = useMemo(() => ({}), inputs);
  const [state, setState] = useState<{ identity?: object; data?: T; error?: Error }>({});
  const [round, setRound] = useState(0);
  // A plain effect would hold the request back until after the next frame.
  useLayoutEffect(() => {
    const leaving = new AbortController();
    let timer: ReturnType<typeof setTimeout>;
    async function attempt() {
      const started = performance.now();
      const outcome = await load(leaving.signal).then(
        (data) => ({ data, error: undefined }),
        (error) => ({ error }),
      );
      if (leaving.signal.aborted) return;
      setState((old) => ({ ...(old.identity === identity ? old : { identity }), ...outcome }));
      if (everyMs) schedule(Math.max(everyMs, REST_FACTOR * (performance.now() - started)));
    }
    function schedule(ms: number) {
      timer = setTimeout(() => isUnseen() ? schedule(LIVE_MS) : attempt(), ms);
    }
    attempt();
    return () => {
      leaving.abort();
      clearTimeout(timer);
    };
  }, [identity, round]);
  return { ...(state.identity === identity ? state : {}), reload: () => setRound((round) => round + 1) };
}

export interface Action {
  busy: boolean;
  error?: Error;
  run: (work: () => unknown) => Promise<void>;
}

/** Work that the user starts. Its error is kept, to be shown where they started it. */
export function useAction(): Action {
  const [state, setState] = useState<{ busy: boolean; error?: Error }>({ busy: false });
  async function run(work: () => unknown) {
    setState({ busy: true });
    try {
      await work();
      setState({ busy: false });
    } catch (error) {
      setState({ busy: false, error: error as Error });
    }
  }
  return { ...state, run };
}

/** An object, and a function that replaces some of its fields. */
export function useFields<T extends object>(initial: T): [T, (changes: Partial<T>) => void] {
  const [fields, setFields] = useState(initial);
  return [fields, (changes) => setFields((old) => ({ ...old, ...changes }))];
}

export function useStored<T>(key: string, initial: T): [T, (value: T) => void] {
  const [value, setValue] = useState<T>(() => JSON.parse(localStorage.getItem(key) ?? "null") ?? initial);
  return [value, (next) => {
    setValue(next);
    localStorage.setItem(key, JSON.stringify(next));
  }];
}

/** For listeners that outlive a render, and need the newest value. */
export function useLatest<T>(value: T): { readonly current: T } {
  const latest = useRef(value);
  latest.current = value;
  return latest;
}

/** The value as it was when it last stayed the same for a moment, so that typing makes no request a key. */
export function useSettled(value: string): string {
  const [settled, setSettled] = useState(value);
  useEffect(() => {
    const timer = setTimeout(() => setSettled(value), SETTLE_MS);
    return () => clearTimeout(timer);
  }, [value]);
  return settled;
}

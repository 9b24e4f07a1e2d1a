/** State that comes from the server, from an action under way, or from the browser's storage. */

import { useEffect, useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";

export const LIVE_MS = 1000;
export const SLOW_MS = 3000;
/** A slow answer is asked for less often, so that an open tab never keeps the server busy. */
const REST_FACTOR = 5;
const SETTLE_MS = 400;
const RECENT_SECONDS = 300;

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
  /** Does nothing while earlier work is under way. */
  run: (work: () => unknown) => Promise<void>;
  clear: () => void;
}

/** Work that the user starts. Its error is kept, to be shown there, until the `input` is another. */
export function useAction(input?: unknown): Action {
  const [state, setState] = useState<{ busy: boolean; error?: Error; input?: string }>({ busy: false });
  const running = useRef(false), text = JSON.stringify(input);
  async function run(work: () => unknown) {
    if (running.current) return;
    running.current = true;
    setState({ busy: true });
    try {
      await work();
      setState({ busy: false });
    } catch (error) {
      setState({ busy: false, error: error as Error, input: text });
    }
    running.current = false;
  }
  const clear = () => state.error && setState({ busy: false });
  return { busy: state.busy, error: state.input === text ? state.error : undefined, run, clear };
}

/** The outcome of trying something out, which is there only while the `input` is what was tried. */
export function useOutcome<T>(input: unknown): [T | undefined, (outcome?: T) => void] {
  const [state, setState] = useState<{ outcome?: T; input?: string }>({}), text = JSON.stringify(input);
  return [state.input === text ? state.outcome : undefined, (outcome) => setState({ outcome, input: text })];
}

let lastId = 0;

/** Preact's own ids start again in each root, and so in each dialog. */
export const useUniqueId = () => useMemo(() => `id-${++lastId}`, []);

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

/** Each value of the last minutes, and when it came in seconds, for a chart. */
export function useRecent<T>(value: T): { times: number[]; values: T[] } {
  const [recent, setRecent] = useState<[at: number, value: T][]>([]);
  useEffect(() => {
    const now = Date.now() / 1000;
    setRecent([...recent.filter(([at]) => at > now - RECENT_SECONDS), [now, value]]);
  }, [value]);
  return { times: recent.map(([at]) => at), values: recent.map(([, value]) => value) };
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

/** An editor's copy of something stored. */

import { useState } from "preact/hooks";
import { Conflict, merge, type Opened, same, saveMerged } from "./merge.ts";

export interface Draft<T> {
  value: T;
  /** The stored version that the edits started from. Undefined if there is none. */
  base: T | undefined;
  unsaved: boolean;
  conflict?: Conflict<T>;
  /** Grows when the value is replaced from outside, for fields that keep their own text. */
  generation: number;
  edit(changes: Partial<T>): void;
  /** Gives false if there is a conflict, which `resolve` then settles. */
  save(open: () => Promise<Opened<T>>): Promise<boolean>;
  resolve(choice: "theirs" | "mine"): void;
  /** Show a newer stored version, unless there are edits. */
  follow(stored: T): void;
}

/** `starter` is the value to begin with while nothing is stored. */
export function useDraft<T extends object>(stored: T | undefined, starter?: T): Draft<T> {
  type State = Pick<Draft<T>, "value" | "base" | "conflict" | "generation">;
  const [state, setState] = useState<State>({ value: stored ?? starter!, base: stored, generation: 0 });
  const { value, base, conflict, generation } = state;

  async function save(open: () => Promise<Opened<T>>) {
    if (conflict) return false;
    try {
      const saved = await saveMerged(open, base, value);
      // The user may have typed on meanwhile.
      setState((now) => ({ value: merge(value, now.value, saved).value, base: saved, generation }));
      return true;
    } catch (error) {
      if (!(error instanceof Conflict)) throw error;
      setState((now) => ({ ...now, conflict: error }));
      return false;
    }
  }
  function resolve(choice: "theirs" | "mine") {
    const { theirs } = conflict!;
    const chosen = choice === "theirs" ? theirs! : merge(base, value, theirs).value;
    setState({ value: chosen, base: theirs, generation: generation + 1 });
  }
  return {
    ...state,
    unsaved: !same(value, base ?? starter),
    edit: (changes) => setState((now) => ({ ...now, value: { ...now.value, ...changes } })),
    follow: (stored) =>
      setState((now) => same(now.value, now.base) ? { ...now, value: stored, base: stored } : now),
    save,
    resolve,
  };
}

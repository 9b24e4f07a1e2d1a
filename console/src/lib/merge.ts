/** Saving an edit of something that others may be editing too. */

import { isObject, member } from "./json.ts";

/** What is stored now. `write` is refused with `Outdated` if that has changed since it was read. */
export interface Opened<T> {
  value: T | undefined;
  write(value: T): Promise<unknown>;
}

export class Outdated extends Error {}

/** Someone else changed what the edit changes. `theirs` is undefined if they deleted it all. */
export class Conflict<T> extends Error {
  constructor(readonly theirs: T | undefined) {
    super("Someone else changed it after you opened it, so nothing was saved");
  }
}

const ATTEMPTS = 3;

export const same = (one: unknown, other: unknown) => JSON.stringify(one) === JSON.stringify(other);

/** Both sides' changes to `base`, field by field. Where they clash, the value is mine. */
export function merge<T>(base: unknown, mine: T, theirs: unknown): { value: T; clash: boolean } {
  if (same(base, theirs) || same(mine, theirs)) return { value: mine, clash: false };
  if (same(base, mine) && (theirs !== undefined || !isObject(mine))) {
    return { value: theirs as T, clash: false };
  }
  if (!isObject(base) || !isObject(mine) || !isObject(theirs)) return { value: mine, clash: true };
  const fields = Object.keys({ ...theirs, ...mine }).map((name) =>
    [name, merge(member(base, name), member(mine, name), member(theirs, name))] as const
  );
  return {
    value: Object.fromEntries(fields.map(([name, { value }]) => [name, value])) as T,
    clash: fields.some(([, { clash }]) => clash),
  };
}

/** Apply the changes from `base` to `mine` to what is stored now, and give the result. */
export async function saveMerged<T>(
  open: () => Promise<Opened<T>>,
  base: T | undefined,
  mine: T,
): Promise<T> {
  for (let attempt = 1;; attempt++) {
    const stored = await open(), { value, clash } = merge(base, mine, stored.value);
    if (clash || (stored.value === undefined && base !== undefined)) throw new Conflict(stored.value);
    try {
      await stored.write(value);
      return value;
    } catch (error) {
      if (!(error instanceof Outdated) || attempt === ATTEMPTS) throw error;
    }
  }
}

/** What was typed on a screen, kept until the tab closes or the user signs out. */

import { useState } from "preact/hooks";

const KEY = "remembered";

const values = new Map<string, unknown>(JSON.parse(sessionStorage.getItem(KEY) ?? "[]"));
addEventListener("pagehide", () => sessionStorage.setItem(KEY, JSON.stringify([...values])));

/** Forget everything, unless it is this user's. */
export function rememberFor(user: string | undefined) {
  if (values.get("user") !== user) values.clear();
  values.set("user", user);
}

export function useRemembered<T>(key: string, initial: T): [T, (value: T) => void] {
  const [, refresh] = useState({});
  return [values.has(key) ? values.get(key) as T : initial, (value) => {
    values.set(key, value);
    refresh({});
  }];
}

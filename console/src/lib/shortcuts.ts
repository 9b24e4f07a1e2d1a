/** Keys that work wherever the focus is. */

import { useLayoutEffect } from "preact/hooks";
import { useLatest } from "./hooks.ts";

/** Ctrl, or ⌘, with a key. While a dialog is open, only a shortcut that is `within` it works. */
export function useShortcut(
  key: "s" | "k" | "enter",
  action: (() => unknown) | false | undefined,
  within?: { current: Element | null },
) {
  const latest = useLatest(action);
  useLayoutEffect(() => {
    function onKeyDown(event: KeyboardEvent) {
      const pressed = event.key?.toLowerCase() === key && (event.ctrlKey || event.metaKey);
      if (!pressed || event.altKey || event.shiftKey || !latest.current) return;
      event.preventDefault(); // which also keeps it from the code editor
      const topmost = [...document.querySelectorAll("dialog[open]")].at(-1);
      if (topmost === (within?.current?.closest("dialog") ?? undefined) && !event.repeat) latest.current();
    }
    addEventListener("keydown", onKeyDown, { capture: true });
    return () => removeEventListener("keydown", onKeyDown, { capture: true });
  }, []);
}

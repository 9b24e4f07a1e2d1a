/** The address bar. The path names a screen, and the query string holds what that screen shows. */

import { useEffect, useLayoutEffect, useState } from "preact/hooks";
import { useLatest } from "./hooks.ts";

export type Params = Record<string, string | undefined>;

const ROOT = "/ui/";
const MOVED = "tidemill:moved";
/** Sent to the window when Back or Forward has taken effect, which unsaved work may prevent. */
export const TRAVERSED = "tidemill:traversed";

/** Editors that are open, each of which says whether it holds unsaved work. */
const editors = new Set<{ readonly current: boolean }>();
let shown = location.href;

export function href(screen: string, params: object = {}): string {
  const query = String(new URLSearchParams(Object.entries(params).filter(([, value]) => value)));
  return ROOT + screen + (query && `?${query}`);
}

export function navigate(address: string, { replace = false } = {}) {
  history[replace ? "replaceState" : "pushState"](null, "", address);
  moved();
}

/** Change some of the current screen's parameters. */
export const setParams = (changes: object, options?: { replace: boolean }) =>
  navigate(href(place().screen, { ...place().params, ...changes }), options);

export function usePlace() {
  const [current, setCurrent] = useState(place);
  useEffect(() => {
    const update = () => setCurrent(place());
    addEventListener(MOVED, update);
    update();
    return () => removeEventListener(MOVED, update);
  }, []);
  return current;
}

/** Ask before a link, the Back button or closing the tab discards unsaved work. */
export function useUnsavedWork(unsaved: boolean) {
  const editor = useLatest(unsaved);
  useLayoutEffect(() => {
    editors.add(editor);
    return () => editors.delete(editor);
  }, []);
}

export const mayDiscard = (unsaved = hasUnsavedWork()) =>
  !unsaved || confirm("Discard the changes that you have not saved?");

/** Make links within the console change the screen without loading the page again. */
export function followLinks() {
  addEventListener("click", (event) => {
    const link = (event.target as Element).closest("a");
    const modified = event.metaKey || event.ctrlKey || event.shiftKey || event.altKey;
    if (!link?.getAttribute("href")?.startsWith(ROOT) || link.target || modified) return;
    event.preventDefault();
    if (mayDiscard()) navigate(link.href);
  });
  addEventListener("popstate", () => {
    if (!mayDiscard()) return history.pushState(null, "", shown);
    dispatchEvent(new Event(TRAVERSED));
    moved();
  });
  addEventListener("beforeunload", (event) => hasUnsavedWork() && event.preventDefault());
}

function place(): { screen: string; params: Params } {
  const screen = location.pathname.slice(ROOT.length).replace(/^index\.html$/, "");
  return { screen, params: Object.fromEntries(new URLSearchParams(location.search)) };
}

function moved() {
  shown = location.href;
  dispatchEvent(new Event(MOVED));
}

const hasUnsavedWork = () => [...editors].some((editor) => editor.current);

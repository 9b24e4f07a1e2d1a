/** A save that met someone else's change, and the choice between the two. */

import type { Draft } from "../lib/draft.ts";
import { type Change, changes } from "../lib/json.ts";
import { Changes } from "./changes.tsx";
import { Button } from "./controls.tsx";
import { Notice } from "./layout.tsx";

interface Props {
  what: string;
  /** Undefined if they deleted it. */
  theirs?: Change[];
  /** Their version cannot be shown in this editor. */
  unloadable?: boolean;
  onChoose(choice: "theirs" | "mine"): void;
}

export const ConflictNotice = ({ what, theirs, unloadable, onChoose }: Props) => (
  <Notice tone="warning">
    <strong>Conflict: nothing was saved.</strong> Someone else {theirs ? "changed" : "deleted"} the {what}
    {" "}
    after you opened it.
    {theirs && <Changes changes={theirs} />}
    <div class="actions">
      {theirs && <Button disabled={unloadable} onClick={() => onChoose("theirs")}>Load Theirs</Button>}
      <Button onClick={() => onChoose("mine")}>Keep Mine</Button>
    </div>
  </Notice>
);

export function DraftConflict<T>(
  { what, draft: { base, conflict, resolve } }: { what: string; draft: Draft<T> },
) {
  if (!conflict) return null;
  const theirs = conflict.theirs === undefined ? undefined : changes(base, conflict.theirs);
  return <ConflictNotice what={what} theirs={theirs} onChoose={resolve} />;
}

/** The fields that a step removed, changed or added. */

import { Fragment } from "preact";
import { clip } from "../lib/format.ts";
import type { Change } from "../lib/json.ts";

const CONTEXT = 40, SEEN_FROM_THE_START = 200;

/** Two long values that begin alike would be cut to the same text, so they start near where they part. */
function fromTheDifference(change: Change): Change {
  const { path, before = "", after = "" } = change;
  let alike = 0;
  while (alike < before.length && before[alike] === after[alike]) alike++;
  if (alike < SEEN_FROM_THE_START) return change;
  return { path, before: "…" + before.slice(alike - CONTEXT), after: "…" + after.slice(alike - CONTEXT) };
}

export const Changes = ({ changes, most = 200 }: { changes: Change[]; most?: number }) => (
  <pre class="changes">
    {changes.slice(0, most).map(fromTheDifference).map(({ path, before, after }, index) => (
      <Fragment key={index}>
        {before && <del class="bad">{`− ${path && `${path}: `}${clip(before)}`}</del>}
        {after && <ins class="good">{`+ ${path && `${path}: `}${clip(after)}`}</ins>}
      </Fragment>
    ))}
    {changes.length > most && `and ${changes.length - most} more`}
  </pre>
);

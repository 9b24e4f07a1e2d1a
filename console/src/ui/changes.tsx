/** The fields that a step removed, changed or added. */

import { Fragment } from "preact";
import { clip } from "../lib/format.ts";
import type { Change } from "../lib/json.ts";

const MOST_SHOWN = 200;

export const Changes = ({ changes }: { changes: Change[] }) => (
  <pre class="changes">
    {changes.slice(0, MOST_SHOWN).map(({ path, before, after }, index) => (
      <Fragment key={index}>
        {before && <del class="bad">{`− ${path}: ${clip(before)}`}</del>}
        {after && <ins class="good">{`+ ${path}: ${clip(after)}`}</ins>}
      </Fragment>
    ))}
    {changes.length > MOST_SHOWN && `and ${changes.length - MOST_SHOWN} more`}
  </pre>
);

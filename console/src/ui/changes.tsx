/** The fields that a step removed, changed or added. */

import { Fragment } from "preact";
import { clip } from "../lib/format.ts";
import type { Change } from "../lib/json.ts";

export const Changes = ({ changes, most = 200 }: { changes: Change[]; most?: number }) => (
  <pre class="changes">
    {changes.slice(0, most).map(({ path, before, after }, index) => (
      <Fragment key={index}>
        {before && <del class="bad">{`− ${path && `${path}: `}${clip(before)}`}</del>}
        {after && <ins class="good">{`+ ${path && `${path}: `}${clip(after)}`}</ins>}
      </Fragment>
    ))}
    {changes.length > most && `and ${changes.length - most} more`}
  </pre>
);

/** A value that the user is to take elsewhere. A click selects all of it. */

import { TextField } from "./controls.tsx";

export const CopyField = (props: { label: string; hint?: string; value: string }) => (
  <TextField
    {...props}
    class="mono"
    readOnly
    onChange={() => {}}
    onFocus={(event) => event.currentTarget.select()}
  />
);

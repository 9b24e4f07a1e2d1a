/** A user's value in a table's cell: wrapped, and if it is long, whole in a dialog. */

import { clip } from "../lib/format.ts";
import { pretty } from "../lib/json.ts";
import { Button } from "./controls.tsx";
import { Dialog, openDialog } from "./dialog.tsx";
import { Editor } from "./editor.tsx";
import { JsonText } from "./table.tsx";

export const showValue = (title: string, value: unknown) =>
  openDialog((close) => (
    <Dialog title={title} wide onClose={close}>
      <div class="dialog-body">
        <Editor label="Whole value" language="json" size="tall" value={pretty(value)} />
      </div>
    </Dialog>
  ));

/** With `plain`, a string has no quotes. */
export function Value({ value, plain }: { value: unknown; plain?: boolean }) {
  const isText = plain && typeof value === "string", text = isText ? value : JSON.stringify(value) ?? "";
  return (
    <span class="wrapped">
      {isText ? clip(text) : <JsonText text={text} />}
      {clip(text) !== text && (
        <Button kind="quiet" onClick={() => showValue("Value", value)}>
          Show All
        </Button>
      )}
    </span>
  );
}

/** A value that the user is to take elsewhere. */

import { Check, Copy } from "lucide-preact";
import { useRef, useState } from "preact/hooks";
import { Button, TextField } from "./controls.tsx";

export function CopyField({ hint, ...props }: { label: string; hint?: string; value: string }) {
  const row = useRef<HTMLDivElement>(null), [copied, setCopied] = useState<string>();
  // Unlike the clipboard API, this also works on a page that came over plain HTTP.
  function copy() {
    row.current!.querySelector("input")!.select();
    if (document.execCommand("copy")) setCopied(props.value);
  }
  const done = copied === props.value;
  return (
    <>
      <div ref={row} class="row">
        <TextField
          {...props}
          class="mono"
          readOnly
          onChange={() => {}}
          onFocus={(event) => event.currentTarget.select()}
        />
        <Button icon={done ? Check : Copy} onClick={copy}>{done ? "Copied" : "Copy"}</Button>
      </div>
      <small>{hint}</small>
    </>
  );
}

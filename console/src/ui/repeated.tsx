/** A group of fields for each item of a list, with a button that removes the item. */

import { X } from "lucide-preact";
import type { ComponentChildren } from "preact";
import { IconButton } from "./controls.tsx";

export type Setter<T> = (changes: Partial<T>) => void;

export function Repeated<T>({ kind, rows, onChange, children }: {
  kind: string;
  rows: T[];
  onChange: (rows: T[]) => void;
  children: (row: T, set: Setter<T>) => ComponentChildren;
}) {
  return (
    <>
      {rows.map((row, index) => (
        <div key={index} class="repeated" role="group" aria-label={`${kind} ${index + 1}`}>
          <div class="row">
            {children(row, (changes) =>
              onChange(rows.with(index, { ...row, ...changes })))}
          </div>
          <IconButton
            label="Remove"
            icon={X}
            onClick={() =>
              onChange(rows.toSpliced(index, 1))}
          />
        </div>
      ))}
    </>
  );
}

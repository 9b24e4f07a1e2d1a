/** Tables, and users' JSON as coloured text. */

import type { ComponentChildren } from "preact";
import { clip } from "../lib/format.ts";

/** The kind `wide` takes the room that is left and cuts what does not fit. */
export type Column<T> = [
  heading: string,
  cell: (row: T) => ComponentChildren,
  kind?: "number" | "wide" | "buttons",
];

interface Props<T> {
  rows: T[];
  columns: Column<T>[];
  rowKey?: (row: T) => string;
  /** Shown in place of a table that has no rows. */
  empty?: ComponentChildren;
}

export function Table<T>({ rows, columns, rowKey, empty }: Props<T>) {
  if (!rows.length) return <>{empty}</>;
  return (
    <div class="table">
      <table>
        <thead>
          <tr>
            {columns.map(([heading, , kind], place) => (
              <th key={place} class={kind}>
                <span class={kind === "buttons" ? "unseen" : ""}>{heading}</span>
              </th>
            ))}
          </tr>
        </thead>
        <tbody>
          {rows.map((row, index) => (
            <tr key={rowKey?.(row) ?? index}>
              {columns.map(([heading, cell, kind], place) => (
                <td key={place} class={kind} data-heading={heading}>{cell(row)}</td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
    </div>
  );
}

const TOKENS = /("(?:[^"\\]|\\.)*"?:?|[\w.+-]+)/;

function kindOf(token: string): string {
  return !token.startsWith('"') ? "literal" : token.endsWith('":') ? "name" : "string";
}

/** The start of some JSON, on one line. */
export const JsonText = ({ text }: { text?: string }) => (
  <code class="json">
    {clip(text ?? "").split(TOKENS).map((part, index) =>
      index % 2 ? <span key={index} class={kindOf(part)}>{part}</span> : part
    )}
  </code>
);

/** A statement's results, as a table or as JSON. */

import { Download, SquareTerminal } from "lucide-preact";
import { useMemo } from "preact/hooks";
import type { Answer } from "../../api/query.ts";
import { download } from "../../lib/download.ts";
import { clip, plural } from "../../lib/format.ts";
import { type Fields, isNumber, isObject, pretty } from "../../lib/json.ts";
import { Button } from "../../ui/controls.tsx";
import { Editor } from "../../ui/editor.tsx";
import { Empty, Notice } from "../../ui/layout.tsx";
import { type Column, JsonValue, Table } from "../../ui/table.tsx";

const MOST_ROWS = 500, MOST_COLUMNS = 50;

export function Rows({ answer, asJson, busy }: { answer?: Answer; asJson: boolean; busy: boolean }) {
  const json = useMemo(() => asJson && answer ? pretty(answer.results) : "", [answer, asJson]);
  const table = useMemo(() => answer && <Grid results={answer.results} />, [answer]);
  if (!answer) {
    return (
      <Empty icon={SquareTerminal} title={busy ? "Running…" : "No results yet"}>
        Any collection can be queried without an index, and results include every acknowledged write.
      </Empty>
    );
  }
  const { results, warnings = [], metrics: { elapsedTime, mutationCount } } = answer;
  const changed = mutationCount ? `, ${plural(mutationCount, "document")} changed` : "";
  return (
    <>
      <header>
        <span class="muted">{plural(results.length, "result")}{changed} in {elapsedTime}</span>
        <div class="actions">
          <Button kind="quiet" icon={Download} onClick={() => download("results.json", pretty(results))}>
            Download
          </Button>
        </div>
      </header>
      {warnings.map(({ msg }) => <Notice key={msg} tone="warning">{msg}</Notice>)}
      {asJson ? <Editor label="Results" language="json" size="tall" value={json} /> : table}
    </>
  );
}

function Grid({ results }: { results: unknown[] }) {
  const { rows, prefix } = asRecords(results.slice(0, MOST_ROWS));
  const names = [...new Set(rows.flatMap(Object.keys))];
  const columns = names.slice(0, MOST_COLUMNS).map((name): Column<Fields> => {
    const valueIn = (row: Fields) => Object.hasOwn(row, name) ? row[name] : undefined;
    const numeric = rows.map(valueIn).every((value) => value == null || isNumber(value));
    return [prefix + name, (row) => cell(valueIn(row)), numeric ? "number" : undefined];
  });
  return (
    <>
      {(results.length > MOST_ROWS || names.length > MOST_COLUMNS) && (
        <Notice>
          The table shows {MOST_ROWS} rows and {MOST_COLUMNS} columns at most. The JSON tab has them all.
        </Notice>
      )}
      <Table rows={rows} columns={columns} />
    </>
  );
}

const cell = (value: unknown) => typeof value === "string" ? clip(value) : <JsonValue value={value} />;

/** `SELECT *` wraps each document in its collection's name, which would leave one column. */
function asRecords(results: unknown[]): { rows: Fields[]; prefix: string } {
  if (!results.every(isObject)) return { rows: results.map((value) => ({ value })), prefix: "" };
  const [only, ...others] = new Set(results.flatMap(Object.keys)), inner = results.map((row) => row[only]);
  return !others.length && inner.every(isObject)
    ? { rows: inner, prefix: `${only}.` }
    : { rows: results, prefix: "" };
}

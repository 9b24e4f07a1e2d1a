/** A statement's results, as a table, as JSON or as a chart. */

import { Download, SquareTerminal } from "lucide-preact";
import { useMemo } from "preact/hooks";
import type { Answer } from "../../api/query.ts";
import { download } from "../../lib/download.ts";
import { plural } from "../../lib/format.ts";
import { type Fields, member, pretty } from "../../lib/json.ts";
import { Button } from "../../ui/controls.tsx";
import { Editor } from "../../ui/editor.tsx";
import { Empty, Notice } from "../../ui/layout.tsx";
import { type Column, JsonText, Table } from "../../ui/table.tsx";
import { Value } from "../../ui/value.tsx";
import { Drawing } from "./drawing.tsx";
import { recordsOf } from "./records.ts";

const MOST_ROWS = 500, MOST_COLUMNS = 50;

export function Rows(
  { answer, form, busy }: { answer?: Answer; form: "table" | "json" | "chart"; busy: boolean },
) {
  const json = useMemo(() => form === "json" && answer ? pretty(answer.results) : "", [answer, form]);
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
      {form === "table" && table}
      {form === "json" && <Editor label="Results" language="json" size="tall" value={json} />}
      {form === "chart" && <Drawing results={results} />}
    </>
  );
}

function Grid({ results }: { results: unknown[] }) {
  const { rows, columns } = recordsOf(results.slice(0, MOST_ROWS));
  const shown = columns.slice(0, MOST_COLUMNS).map(({ name, title, numeric }): Column<Fields> => [
    title,
    (row) =>
      numeric
        ? <JsonText text={JSON.stringify(member(row, name))} />
        : <Value plain value={member(row, name)} />,
    numeric ? "number" : undefined,
  ]);
  return (
    <>
      {(results.length > MOST_ROWS || columns.length > MOST_COLUMNS) && (
        <Notice>
          The table shows {MOST_ROWS} rows and {MOST_COLUMNS} columns at most. The JSON tab has them all.
        </Notice>
      )}
      <Table rows={rows} columns={shown} />
    </>
  );
}

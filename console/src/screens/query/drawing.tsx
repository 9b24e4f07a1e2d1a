/** A statement's results as a bar or line chart. */

import { ChartColumn } from "lucide-preact";
import { useMemo, useState } from "preact/hooks";
import { count } from "../../lib/format.ts";
import { member, toNumber } from "../../lib/json.ts";
import { useRemembered } from "../../lib/remembered.ts";
import { LabelledChart, MOST_SERIES } from "../../ui/chart.tsx";
import { SelectField } from "../../ui/controls.tsx";
import { Empty, Notice } from "../../ui/layout.tsx";
import { recordsOf } from "./records.ts";

const MOST_POINTS = 2000;

export function Drawing({ results }: { results: unknown[] }) {
  const { rows, columns } = useMemo(() => recordsOf(results.slice(0, MOST_POINTS)), [results]);
  const [kind, setKind] = useRemembered<"bar" | "line">("chart", "bar");
  const [across, setAcross] = useState<string>(), [only, setOnly] = useState("");
  const axis = columns.find(({ name }) => name === across) ?? columns.find(({ numeric }) => !numeric) ??
    (columns.length > 1 ? columns[0] : undefined);
  const numbers = columns.filter((column) => column.numeric && column !== axis);
  const chosen = numbers.filter(({ name }) => name === only), drawn = chosen.length ? chosen : numbers;
  if (!numbers.length && across === undefined) {
    return (
      <Empty icon={ChartColumn} title="Nothing to draw">
        A chart needs a column of numbers, as in SELECT country, COUNT(*) AS orders … GROUP BY country.
      </Empty>
    );
  }
  const labels = rows.map((row, index) => axis ? textOf(member(row, axis.name)) : String(index + 1));
  const series = drawn.slice(0, MOST_SERIES).map(({ name, title }) => ({
    name: title,
    values: rows.map((row) => member(row, name)).map((value) => value == null ? null : toNumber(value)),
  }));
  const options = (some: typeof columns) => some.map(({ name, title }) => [name, title] as const);
  return (
    <>
      <div class="row padded">
        <SelectField
          label="Chart"
          options={[["bar", "Bars"], ["line", "Lines"]]}
          value={kind}
          onChange={setKind}
        />
        {axis && (
          <SelectField<string>
            label="Across"
            options={options(columns)}
            value={axis.name}
            onChange={setAcross}
          />
        )}
        <SelectField<string>
          label="Values"
          options={[
            ["", numbers.length > MOST_SERIES ? `The first ${MOST_SERIES}` : "All"],
            ...options(numbers),
          ]}
          value={chosen.at(0)?.name ?? ""}
          onChange={setOnly}
        />
      </div>
      {results.length > MOST_POINTS && <Notice>The chart shows the first {count(MOST_POINTS)} rows.</Notice>}
      <LabelledChart kind={kind} axis={axis?.title ?? "row"} labels={labels} series={series} />
    </>
  );
}

const textOf = (value: unknown) => typeof value === "string" ? value : JSON.stringify(value) ?? "";

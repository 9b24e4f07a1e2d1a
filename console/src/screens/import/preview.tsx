/** How a file is read, and the means to correct that. */

import { type Column, COLUMN_TYPES, type Preview, type Reading, type Rejected } from "../../api/imports.ts";
import { clip, count, plural } from "../../lib/format.ts";
import { member } from "../../lib/json.ts";
import { type Choices, NumberField, SelectField, TextField } from "../../ui/controls.tsx";
import { Card, Notice } from "../../ui/layout.tsx";
import { JsonText, Table } from "../../ui/table.tsx";
import { inFormTerms } from "./advice.ts";

interface Correctable {
  reading: Reading;
  correct: (changes: Reading) => void;
}

const CHOICES: [
  option: "format" | "delimiter" | "decimal_mark" | "date_order",
  label: string,
  Choices<string>,
][] = [
  ["format", "Format", [["csv", "CSV"], ["json", "JSON"], ["jsonl", "JSON Lines"]]],
  ["delimiter", "Separator", [[",", "Comma"], [";", "Semicolon"], ["\t", "Tab"], ["|", "Bar"]]],
  ["decimal_mark", "Decimal mark", [[".", "Point"], [",", "Comma"]]],
  ["date_order", "Dates", [["dmy", "Day first"], ["mdy", "Month first"]]],
];
const AUTOMATIC = ["", "Automatic"] as const;
const NO_QUOTE = "none";

export const ReadingFields = ({ reading, correct }: Correctable) => (
  <details>
    <summary>How the file is read</summary>
    <div class="grid">
      {CHOICES.map(([option, label, choices]) => (
        <SelectField<string>
          key={option}
          label={label}
          options={[AUTOMATIC, ...choices]}
          value={reading[option]}
          onChange={(value) => correct({ [option]: value || undefined })}
        />
      ))}
      <SelectField<string>
        label="First row"
        options={[AUTOMATIC, ["true", "Column names"], ["false", "Data"]]}
        value={reading.header?.toString()}
        onChange={(value) => correct({ header: value ? value === "true" : undefined })}
      />
      <NumberField
        label="Table starts on line"
        placeholder="Automatic"
        min={1}
        value={reading.skip === undefined ? undefined : reading.skip + 1}
        onChange={(line) => correct({ skip: line === undefined ? undefined : line - 1 })}
      />
      <TextField
        label="Column names"
        placeholder="From the file, or: a, b, c"
        value={reading.columns?.join(",")}
        onChange={(text) => correct({ columns: text ? text.split(",") : undefined })}
      />
      <SelectField<string>
        label="Quotes"
        options={[AUTOMATIC, ['"', "Double"], ["'", "Single"], [NO_QUOTE, "Ordinary text"]]}
        value={reading.quote === "" ? NO_QUOTE : reading.quote}
        onChange={(value) => correct({ quote: value === NO_QUOTE ? "" : value || undefined })}
      />
      <TextField
        label="Encoding"
        placeholder="utf-8"
        value={reading.encoding}
        onChange={(text) => correct({ encoding: text || undefined })}
      />
      <TextField
        label="JSON field that holds the documents"
        placeholder="Automatic"
        value={reading.records}
        onChange={(text) => correct({ records: text || undefined })}
      />
    </div>
  </details>
);

export function FilePreview(
  { preview, reading, correct }: Correctable & { preview: Preview },
) {
  const extent = plural(preview.rows, "row") +
    (preview.partial ? " at the start of the file" : "");
  const typeField = ({ name, type }: Column) => (
    <SelectField<string>
      bare
      label={`Type of ${name}`}
      options={COLUMN_TYPES}
      value={member(reading.types, name) as string ?? type}
      onChange={(type) => correct({ types: { ...reading.types, [name]: type } })}
    />
  );
  return (
    <>
      <Notes notes={preview.notes} />
      <Card
        title={
          <>
            Columns <small>{preview.format.toUpperCase()}, {extent}; the figures are from a sample</small>
          </>
        }
      >
        <Table
          rows={preview.columns}
          rowKey={({ name }) => name}
          columns={[
            ["Name", ({ name }) => name],
            ["Type", typeField],
            ["Filled", (column) => count(column.count), "number"],
            ["Distinct", ({ cardinality }) => count(cardinality), "number"],
            ["Least", ({ min_value }) => shown(min_value), "number"],
            ["Median", ({ median_value }) => shown(median_value), "number"],
            ["Greatest", ({ max_value }) => shown(max_value), "number"],
            ["Most common", ({ top_hits }) =>
              top_hits.map(({ value, count }) => (
                <span key={value} class="hit">
                  {shown(value)} <small>×{count}</small>
                </span>
              )), "wide"],
          ]}
        />
      </Card>
      {preview.rejected.length > 0 && (
        <Card title="Rows that would be rejected">
          <RejectedRows rows={preview.rejected} />
        </Card>
      )}
      <Card title="First documents">
        <Table
          rows={preview.documents}
          columns={[
            ["Line", ({ line }) => line, "number"],
            ["ID", ({ key }) => key],
            ["Content", ({ json }) => <JsonText text={json ?? "binary"} />, "wide"],
          ]}
        />
      </Card>
    </>
  );
}

const shown = (value: unknown) => clip(typeof value === "string" ? value : JSON.stringify(value) ?? "", 40);

export const Notes = ({ notes }: { notes: string[] }) =>
  notes.length ? <Notice>{notes.map(inFormTerms).join("\n")}</Notice> : null;

export const RejectedRows = ({ rows }: { rows: Rejected[] }) => (
  <Table
    rows={rows}
    columns={[
      ["Line", ({ line }) => line, "number"],
      ["Reason", ({ reason }) => <span class="wrapped">{inFormTerms(reason)}</span>],
      ["Row", ({ text }) => <code>{clip(text)}</code>, "wide"],
    ]}
  />
);

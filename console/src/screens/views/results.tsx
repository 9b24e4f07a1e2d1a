/** Querying a view. Code that is not saved yet is tried on a sample of the documents. */

import { useState } from "preact/hooks";
import { keyspaceIn } from "../../api/keyspaces.ts";
import * as api from "../../api/views.ts";
import { plural } from "../../lib/format.ts";
import { type Action, useFields } from "../../lib/hooks.ts";
import { href } from "../../lib/router.ts";
import { Button, CheckField, Form, NumberField, SelectField, TextField } from "../../ui/controls.tsx";
import { Card, Empty, Notice, Problem } from "../../ui/layout.tsx";
import { type Column, JsonValue, Table } from "../../ui/table.tsx";

const PAGE_SIZE = 50;
const GROUPINGS = {
  total: ["One total", {}],
  key: ["Group by key", { group: true }],
  level: ["Group by level", {}],
  rows: ["Do not reduce", { reduce: false }],
} as const;

interface Props {
  design: api.Design;
  name: string;
  view: api.View;
  unsaved: boolean;
  action: Action;
}

export function Results({ design, name, view, unsaved, action }: Props) {
  const [grouping, setGrouping] = useState<keyof typeof GROUPINGS>("total");
  const [range, set] = useFields({ startkey: "", endkey: "", descending: false, level: 1 });
  const [shown, setShown] = useState<Partial<api.Preview> & { result: api.ViewResult; skip: number }>();

  const show = (skip: number) =>
    action.run(async () => {
      const query = {
        ...view.reduce &&
          { ...GROUPINGS[grouping][1], group_level: grouping === "level" ? range.level : undefined },
        startkey: range.startkey || undefined,
        endkey: range.endkey || undefined,
        descending: range.descending,
        limit: PAGE_SIZE + 1,
        skip,
      };
      setShown(undefined);
      const found = unsaved
        ? await api.previewView(design, view, query)
        : { result: await api.queryView(design, design.name, name, query) };
      setShown({ ...found, skip });
    });

  const rows = shown?.result.rows ?? [];
  const documentColumn: Column<typeof rows[number]> = [
    "Document",
    ({ id }) => <a href={href("documents", { ...keyspaceIn(design), id })}>{id}</a>,
  ];
  return (
    <Card title="Results">
      <Form class="row padded" onSubmit={() => show(0)}>
        {view.reduce && (
          <SelectField
            label="Grouping"
            options={Object.entries(GROUPINGS).map(([id, [text]]) => [id as typeof grouping, text] as const)}
            value={grouping}
            onChange={setGrouping}
          />
        )}
        {view.reduce && grouping === "level" && (
          <NumberField
            label="Level"
            min={1}
            value={range.level}
            onChange={(level = 1) => set({ level })}
          />
        )}
        <TextField
          label="From key, as JSON"
          class="mono"
          placeholder='"a"'
          value={range.startkey}
          onChange={(startkey) => set({ startkey })}
        />
        <TextField
          label="To key, as JSON"
          class="mono"
          placeholder='"z"'
          value={range.endkey}
          onChange={(endkey) => set({ endkey })}
        />
        <CheckField
          label="Descending"
          value={range.descending}
          onChange={(descending) => set({ descending })}
        />
        <Button type="submit" kind="primary" disabled={action.busy}>Show Results</Button>
      </Form>
      <Problem error={action.error ?? shown?.result.errors?.[0]?.reason} />
      {shown?.failures && <Failed failures={shown.failures} />}
      {!!shown?.log?.length && (
        <Notice>
          <pre>{shown.log.join("\n")}</pre>
        </Notice>
      )}
      {shown && (
        <>
          <Table
            rows={rows.slice(0, PAGE_SIZE)}
            empty={<Empty title="No rows">The map function emitted nothing in this range of keys.</Empty>}
            columns={[
              ["Key", ({ key }) => <JsonValue value={key} />],
              ["Value", ({ value }) => <JsonValue value={value} />, "wide"],
              ...rows[0]?.id ? [documentColumn] : [],
            ]}
          />
          <div class="pager">
            <span>
              {shown.documents === undefined
                ? "From all documents"
                : `From a sample of ${plural(shown.documents, "document")}. Save to run it on all.`}
            </span>
            <Button disabled={!shown.skip} onClick={() => show(shown.skip - PAGE_SIZE)}>Previous</Button>
            <Button disabled={rows.length <= PAGE_SIZE} onClick={() => show(shown.skip + PAGE_SIZE)}>
              Next
            </Button>
          </div>
        </>
      )}
    </Card>
  );
}

export const Failed = ({ failures: { count, sample } }: { failures: api.Failures }) =>
  count === 0 ? null : (
    <Notice tone="warning">
      The map function failed on {plural(count, "document")}, which the view leaves out.
      <pre>{sample.slice(0, 3).map(({ id, error }) => `${id}: ${error}`).join("\n")}</pre>
    </Notice>
  );

/** Querying a view. Code that is not saved yet is tried on a sample of the documents. */

import { useState } from "preact/hooks";
import type { Keyspace } from "../../api/keyspaces.ts";
import * as api from "../../api/views.ts";
import { plural } from "../../lib/format.ts";
import { useAction } from "../../lib/hooks.ts";
import { same } from "../../lib/merge.ts";
import { useRemembered } from "../../lib/remembered.ts";
import { href } from "../../lib/router.ts";
import { useShortcut } from "../../lib/shortcuts.ts";
import { Button, CheckField, Form, NumberField, SelectField, TextField } from "../../ui/controls.tsx";
import { Card, Empty, Notice, Problem } from "../../ui/layout.tsx";
import { type Column, Table } from "../../ui/table.tsx";
import { Value } from "../../ui/value.tsx";

const PAGE_SIZE = 50;
const GROUPINGS = {
  total: ["One total", {}],
  key: ["Group by key", { group: true }],
  level: ["Group by level", {}],
  rows: ["Do not reduce", { reduce: false }],
} as const;

const WHOLE_VIEW = {
  grouping: "total" as keyof typeof GROUPINGS,
  level: 1,
  startkey: "",
  endkey: "",
  descending: false,
};

export interface Place {
  keyspace: Keyspace;
  design: string;
  name: string;
}

interface Props {
  place: Place;
  view: api.View;
  unsaved: boolean;
  onRefusal(error?: Error): void;
}

/** All that decides which rows there are. */
interface Asked {
  view: api.View;
  unsaved: boolean;
  range: typeof WHOLE_VIEW;
}

function fetchPage({ keyspace, design, name }: Place, { view, unsaved, range }: Asked, skip: number) {
  const { grouping, level, startkey, endkey, descending } = range;
  const query = {
    ...view.reduce && { ...GROUPINGS[grouping][1], group_level: grouping === "level" ? level : undefined },
    startkey: startkey || undefined,
    endkey: endkey || undefined,
    descending,
    limit: PAGE_SIZE + 1,
    skip,
  };
  return unsaved
    ? api.previewView(keyspace, view, query)
    : api.queryView(keyspace, design, name, query).then((result) => ({ result }));
}

export function Results({ place, view, unsaved, onRefusal }: Props) {
  const [range, setRange] = useRemembered(`range of ${JSON.stringify(place)}`, WHOLE_VIEW),
    { grouping } = range;
  const set = (changes: Partial<typeof range>) => setRange({ ...range, ...changes });
  const [shown, setShown] = useState<
    Partial<api.Preview> & { result: api.ViewResult; asked: Asked; skip: number }
  >();
  const asked = { view, unsaved, range }, action = useAction([view, range]);

  const show = (asked: Asked, skip = 0) =>
    action.run(async () => {
      onRefusal(undefined);
      try {
        setShown({ ...await fetchPage(place, asked, skip), asked, skip });
      } catch (error) {
        setShown(undefined);
        onRefusal(error as Error);
        throw error;
      }
    });
  const turn = (by: number) => show(shown!.asked, shown!.skip + by);
  useShortcut("enter", () => show(asked));
  const isOutdated = shown && !same([view, range], [shown.asked.view, shown.asked.range]);

  const rows = shown?.result.rows ?? [];
  const documentColumn: Column<typeof rows[number]> = [
    "Document",
    ({ id }) => <a href={href("documents", { ...place.keyspace, id })}>{id}</a>,
  ];
  return (
    <Card title="Results">
      <Form class="row padded" onSubmit={() => show(asked)}>
        {view.reduce && (
          <SelectField
            label="Grouping"
            options={Object.entries(GROUPINGS).map(([id, [text]]) => [id as typeof grouping, text] as const)}
            value={grouping}
            onChange={(grouping) => set({ grouping })}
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
      {isOutdated && (
        <Notice tone="warning">
          These rows are of earlier code or another range. Show the results again.
        </Notice>
      )}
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
              ["Key", ({ key }) => <Value value={key} />],
              ["Value", ({ value }) => <Value value={value} />, "wide"],
              ...rows[0]?.id ? [documentColumn] : [],
            ]}
          />
          <div class="pager">
            <span>
              {shown.documents === undefined
                ? "From all documents"
                : `From a sample of ${plural(shown.documents, "document")}. Save to run it on all.`}
            </span>
            <Button repeatable disabled={!shown.skip} onClick={() => turn(-PAGE_SIZE)}>Previous</Button>
            <Button repeatable disabled={rows.length <= PAGE_SIZE} onClick={() => turn(PAGE_SIZE)}>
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

/** Searching a collection: its hits, when they happened, and the values that they have most. */

import { X } from "lucide-preact";
import { useLayoutEffect, useState } from "preact/hooks";
import { nameOf } from "../../api/keyspaces.ts";
import { clauseFor, countOverTime, type Field, listFields, type Search } from "../../api/search.ts";
import { moment } from "../../lib/format.ts";
import { useLoad } from "../../lib/hooks.ts";
import { href, navigate, setParams } from "../../lib/router.ts";
import { Histogram } from "../../ui/chart.tsx";
import { Button, Form, SelectField, TextField } from "../../ui/controls.tsx";
import { KeyspacePicker } from "../../ui/keyspace_picker.tsx";
import { Await, Card, Empty, Page } from "../../ui/layout.tsx";
import { type Chosen, CollectionScreen } from "../collection_screen.tsx";
import type { ScreenProps } from "../props.ts";
import { Hits } from "./hits.tsx";
import { TopValues } from "./top_values.tsx";

const NO_TIME = "-";
const ALL_TIME = { from: undefined, until: undefined };

export const ExploreScreen = ({ params }: ScreenProps) => (
  <CollectionScreen title="Explore" params={params}>
    {(chosen) => <Explorer key={nameOf(chosen.keyspace)} {...chosen} />}
  </CollectionScreen>
);

function Explorer({ buckets, keyspace, params }: Chosen) {
  const { q: text = "" } = params, [typed, setTyped] = useState(text), [round, setRound] = useState(0);
  useLayoutEffect(() => setTyped(text), [text]);
  const fields = useLoad((signal) => listFields(keyspace, signal), []);
  const dates = fields.data?.filter(({ isDate }) => isDate).map(({ name }) => name) ?? [];
  const time = params.time ?? dates.find((name) => name === "@timestamp") ?? dates.at(0) ?? NO_TIME;
  const [from, until] = [params.from, params.until].map((end) => end ? Number(end) : undefined);
  const search = { keyspace, text, time: time === NO_TIME ? undefined : time, from, until };
  const asked = JSON.stringify([search, round]);

  const change = (changes: object) => setParams({ ...keyspace, ...changes });
  function submit() {
    if (typed === text) setRound(round + 1);
    else change({ q: typed });
  }
  const narrow = (field: Field, value: string) =>
    change({ q: [/\bOR\b|\|\|/.test(text) ? `(${text})` : text, clauseFor(field, value)].join(" ").trim() });
  return (
    <Page title="Explore">
      <Form class="row" onSubmit={submit}>
        <KeyspacePicker
          label="Keyspace"
          buckets={buckets}
          value={keyspace}
          onChange={(chosen) => navigate(href("explore", chosen))}
        />
        <TextField
          label="Search for"
          class="mono"
          placeholder='words, "a phrase", status:500, ms:>100'
          value={typed}
          onChange={setTyped}
        />
        {dates.length > 0 && (
          <SelectField<string>
            label="Time field"
            options={[...dates, [NO_TIME, "None"]]}
            value={time}
            onChange={(time) => change({ time, ...ALL_TIME })}
          />
        )}
        <Button type="submit" kind="primary">Search</Button>
      </Form>
      <Await loaded={fields}>
        {(fields) => (
          <Hits key={asked} search={search} quiet={typed !== text}>
            {search.time && <OverTime search={search} onChange={change} />}
            <TopValues
              search={search}
              fields={fields}
              chosen={params.field}
              onChoose={(field) => change({ field })}
              onNarrow={narrow}
            />
          </Hits>
        )}
      </Await>
    </Page>
  );
}

function OverTime({ search, onChange }: { search: Search; onChange(changes: object): void }) {
  const { from = 0, until } = search;
  const period = until === undefined
    ? <small>Drag across the bars to narrow the period</small>
    : (
      <Button icon={X} title="Show all time" onClick={() => onChange(ALL_TIME)}>
        {moment(from / 1000)} to {moment(until / 1000)}
      </Button>
    );
  const select = (from: number, until: number) =>
    onChange({ from: String(Math.floor(from * 1000)), until: String(Math.ceil(until * 1000)) });
  return (
    <Card title="Over time" actions={period}>
      <Await loaded={useLoad((signal) => countOverTime(search, signal), [])}>
        {(bars) =>
          bars
            ? <Histogram label={`Documents by ${search.time}`} {...bars} onSelect={select} />
            : <Empty title="No times">No document that matches has {search.time}.</Empty>}
      </Await>
    </Card>
  );
}

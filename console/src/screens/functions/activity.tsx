/** How fast a function runs, how far behind it is, and what it is bound to. */

import { Fragment } from "preact";
import { useEffect, useState } from "preact/hooks";
import { type Definition, sourceOf, targetOf } from "../../api/functions.ts";
import { ANY, type Keyspace, nameOf } from "../../api/keyspaces.ts";
import { count, plural, rate } from "../../lib/format.ts";
import { href } from "../../lib/router.ts";
import { Chart } from "../../ui/chart.tsx";
import { Card, Figures, Progress } from "../../ui/layout.tsx";
import type { LiveReading } from "./lifecycle.tsx";

const CHART_SECONDS = 300;

export function Activity({ definition, reading }: { definition: Definition; reading: LiveReading }) {
  const [history, setHistory] = useState<(LiveReading & { at: number })[]>([]);
  useEffect(() => {
    const at = Date.now() / 1000;
    setHistory([...history.filter((old) => old.at > at - CHART_SECONDS), { ...reading, at }]);
  }, [reading]);
  const times = history.map(({ at }) => at), { backlog, changes } = reading;
  return (
    <>
      <Figures
        figures={[
          ["Events handled", count(reading.events)],
          ["Documents written", count(reading.written)],
          ["Backlog", count(backlog)],
          ["Pending timers", count(reading.timers)],
          ["Failures", count(reading.failures), reading.failures > 0],
        ]}
      />
      <div class="split">
        <Card
          title={
            <>
              Throughput <small>{rate(reading.rate)}</small>
            </>
          }
        >
          <Chart
            label="Events a second"
            times={times}
            values={history.map((each) => Math.round(each.rate))}
          />
        </Card>
        <Card
          title={
            <>
              Lag <small>{plural(backlog, "change")}</small>
            </>
          }
        >
          <Chart label="Changes waiting" times={times} values={history.map(({ backlog }) => backlog)} />
        </Card>
      </div>
      <Card title="Wiring">
        <dl class="facts padded">
          <dt>Listens to</dt>
          <dd>
            <KeyspaceLink keyspace={sourceOf(definition.depcfg)} />
          </dd>
          <dt>Progress</dt>
          <dd class="actions">
            {reading.state === "undeployed" ? "Not deployed" : !backlog ? "Up to date" : (
              <>
                <Progress label="Backfill" fraction={changes / (changes + backlog)} />
                {plural(backlog, "change")} to go
              </>
            )}
          </dd>
          {bindingsOf(definition).map(([alias, meaning]) => (
            <Fragment key={alias}>
              <dt>
                <code>{alias}</code>
              </dt>
              <dd>{meaning}</dd>
            </Fragment>
          ))}
        </dl>
      </Card>
    </>
  );
}

const KeyspaceLink = ({ keyspace }: { keyspace: Keyspace }) => (
  <a href={href(keyspace.collection === ANY ? "buckets/scopes" : "documents", keyspace)}>
    {nameOf(keyspace)}
  </a>
);

const bindingsOf = ({ depcfg: { buckets = [], curl = [], constants = [] } }: Definition) => [
  ...buckets.map((each) => {
    const access = each.access === "r" ? "read only" : "read and write";
    return [
      each.alias,
      <Fragment key={each.alias}>
        <KeyspaceLink keyspace={targetOf(each)} /> <small>{access}</small>
      </Fragment>,
    ] as const;
  }),
  ...curl.map(({ value, hostname }) => [value, hostname] as const),
  ...constants.map(({ value, literal }) => [value, literal] as const),
];

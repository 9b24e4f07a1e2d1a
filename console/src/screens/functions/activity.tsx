/** How fast a function runs, how far behind it is, and what it is bound to. */

import { Fragment } from "preact";
import { targetOf, type Wiring } from "../../api/functions.ts";
import { ANY, type Keyspace, nameOf } from "../../api/keyspaces.ts";
import { count, plural, rate } from "../../lib/format.ts";
import { useRecent } from "../../lib/hooks.ts";
import { href } from "../../lib/router.ts";
import { LiveChart } from "../../ui/chart.tsx";
import { Card, Figures, Progress } from "../../ui/layout.tsx";
import type { LiveReading } from "./lifecycle.tsx";

export function Activity({ reading, wiring }: { reading: LiveReading; wiring?: Wiring }) {
  const { times, values: history } = useRecent(reading), { backlog } = reading;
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
          <LiveChart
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
          <LiveChart label="Changes waiting" times={times} values={history.map(({ backlog }) => backlog)} />
        </Card>
      </div>
      <Card title="Wiring">
        <dl class="facts padded">
          <dt>Listens to</dt>
          <dd>
            <KeyspaceLink keyspace={reading.source} />
          </dd>
          <dt>Progress</dt>
          <dd class="actions">
            <Standing reading={reading} />
          </dd>
          {reading.queryTargets.length > 0 && (
            <>
              <dt>SQL++ writes to</dt>
              <dd class="actions">
                {reading.queryTargets.map((each) => <KeyspaceLink key={nameOf(each)} keyspace={each} />)}
              </dd>
            </>
          )}
          {reading.heldVersions > 0 && (
            <>
              <dt>History</dt>
              <dd>At most {plural(reading.heldVersions, "old version")} kept for it</dd>
            </>
          )}
          {wiring && bindingsOf(wiring).map(([alias, meaning]) => (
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

function Standing(
  { reading: { state, backlog, changes, debugging, retries, sends } }: { reading: LiveReading },
) {
  if (state === "undeployed") return <>Not deployed</>;
  const waits = [
    backlog > 0 && `${plural(backlog, "change")} to go`,
    debugging && "The next invocation waits for the debugger",
    retries > 0 && `${plural(retries, "event")} waiting for a retry or a replay`,
    sends.waiting > 0 && `${plural(sends.waiting, "request")} waiting in the outbox`,
  ].filter(Boolean);
  return (
    <>
      {backlog > 0 && <Progress label="Backfill" fraction={changes / (changes + backlog)} />}
      {waits.join(". ") || (state === "deploying" ? "Starting" : "Up to date")}
    </>
  );
}

export const KeyspaceLink = ({ keyspace }: { keyspace: Keyspace }) => (
  <a href={href(keyspace.collection === ANY ? "buckets/scopes" : "documents", keyspace)}>
    {nameOf(keyspace)}
  </a>
);

const bindingsOf = ({ buckets = [], curl = [], constants = [] }: Wiring) => [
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

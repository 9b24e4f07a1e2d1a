/** A function's live log and its pending timers. */

import { AlarmClock, ScrollText } from "lucide-preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { type Identity, listTimers, readLog } from "../../api/functions.ts";
import { count, fromNow, moment } from "../../lib/format.ts";
import { LIVE_MS, useLoad } from "../../lib/hooks.ts";
import { CheckField, TextField } from "../../ui/controls.tsx";
import { Await, Card, Empty } from "../../ui/layout.tsx";
import { Table } from "../../ui/table.tsx";
import { Value } from "../../ui/value.tsx";

export function Log({ identity }: { identity: Identity }) {
  const log = useLoad(() => readLog(identity), [], LIVE_MS), pane = useRef<HTMLPreElement>(null);
  const [frozen, setFrozen] = useState<string[]>(), [filter, setFilter] = useState("");
  const lines = frozen ?? log.data?.lines ?? [];
  const shown = lines.filter((line) => line.toLowerCase().includes(filter.toLowerCase()));
  useLayoutEffect(() => pane.current?.scrollTo(0, pane.current.scrollHeight), [shown.length, shown.at(-1)]);
  const actions = (
    <>
      <CheckField label="Live" value={!frozen} onChange={(live) => setFrozen(live ? undefined : lines)} />
      <TextField bare label="Filter" placeholder="Filter" value={filter} onChange={setFilter} />
    </>
  );
  return (
    <Card title="Latest lines" actions={actions}>
      <Await loaded={log}>
        {() =>
          lines.length
            ? <pre ref={pane} class="log" role="log" aria-live="off" tabIndex={0}>{shown.map(logLine)}</pre>
            : (
              <Empty icon={ScrollText} title="Nothing logged yet">
                What the code passes to log() appears here.
              </Empty>
            )}
      </Await>
    </Card>
  );
}

function logLine(line: string) {
  const [, time, level, message] = line.match(/^(\S*)( \S*)?([^]*)/)!;
  return (
    <div class={level === " [ERROR]" ? "alarm" : ""}>
      <span class="muted">{time}{level}</span>
      {message}
    </div>
  );
}

export const Timers = ({ identity }: { identity: Identity }) => (
  <Await loaded={useLoad(() => listTimers(identity), [], LIVE_MS)}>
    {({ total, timers }) => (
      <Card>
        <Table
          rows={timers}
          empty={
            <Empty icon={AlarmClock} title="No pending timers">
              Timers that the code sets with createTimer() wait here until they are due.
            </Empty>
          }
          columns={[
            ["Due", ({ due = 0 }) => (
              <>
                {moment(due / 1000)} <small>{fromNow(due / 1000)}</small>
              </>
            )],
            ["Callback", ({ callback }) => <code>{callback}</code>],
            ["Reference", ({ reference }) => reference],
            ["Context", ({ context }) => <Value value={context} />, "wide"],
          ]}
        />
        {total > timers.length && (
          <div class="pager">
            <span>The soonest {timers.length} of {count(total)}</span>
          </div>
        )}
      </Card>
    )}
  </Await>
);

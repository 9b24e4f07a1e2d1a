/** The requests that a function has committed, and that their endpoints have not accepted yet. */

import { Send } from "lucide-preact";
import { type Identity, type Reading, readOutbox } from "../../api/functions.ts";
import { count, duration, fromNow } from "../../lib/format.ts";
import { LIVE_MS, useLoad } from "../../lib/hooks.ts";
import { Await, Card, Empty, Figures } from "../../ui/layout.tsx";
import { Table } from "../../ui/table.tsx";

export const OutboxFigures = (
  { sends: { waiting, lagSeconds, accepted, failedAttempts, givenUp } }: Pick<Reading, "sends">,
) => (
  <Figures
    figures={[
      ["Sends waiting", count(waiting)],
      ["Oldest has waited", waiting ? duration(lagSeconds) : "–"],
      ["Accepted", count(accepted)],
      ["Failed attempts", count(failedAttempts), failedAttempts > 0],
      ["Given up", count(givenUp), givenUp > 0],
    ]}
  />
);

export const Outbox = ({ identity }: { identity: Identity }) => (
  <Await loaded={useLoad(() => readOutbox(identity), [], LIVE_MS)}>
    {({ total, sends }) => (
      <Card>
        <Table
          rows={sends}
          rowKey={({ id }) => id}
          empty={
            <Empty icon={Send} title="Nothing is waiting to be sent">
              A request from tidemill.send() waits here until it is accepted. One that is refused, or runs out
              of time, becomes a dead letter.
            </Empty>
          }
          columns={[
            ["Key", ({ key }) =>
              key],
            ["Request", ({ method, binding, path }) => <code>{method} {binding} {path}</code>],
            ["Last error", ({ error }) => <span class="wrapped">{error}</span>, "wide"],
            ["Attempts", ({ attempts }) => attempts, "number"],
            ["Committed", ({ created_at }) => fromNow(created_at)],
            ["Next attempt", ({ next_attempt_at: next }) => next ? fromNow(next) : "In its turn"],
          ]}
        />
        {total > sends.length && (
          <div class="pager">
            <span>The oldest {sends.length} of {count(total)}</span>
          </div>
        )}
      </Card>
    )}
  </Await>
);

/** One subscription: how far behind it is, and for a Python handler its processes and failures. */

import { Pause, Play, Trash2 } from "lucide-preact";
import { covers, keyspaceIn, nameOf } from "../../api/keyspaces.ts";
import { may } from "../../api/session.ts";
import * as api from "../../api/streams.ts";
import { bytes, count, plural } from "../../lib/format.ts";
import { LIVE_MS, useAction, useLoad, useRecent } from "../../lib/hooks.ts";
import { href, navigate } from "../../lib/router.ts";
import { LiveChart } from "../../ui/chart.tsx";
import { Button, IconButton } from "../../ui/controls.tsx";
import { confirmThen } from "../../ui/dialog.tsx";
import { Await, Card, Figures, Notice, Page, Problem } from "../../ui/layout.tsx";
import { KeyspaceLink } from "../functions/activity.tsx";
import { DeadLetters } from "../functions/dead_letters.tsx";
import type { ScreenProps } from "../props.ts";
import { HandlerState } from "./subscriptions.tsx";

export function SubscriptionScreen({ params, session }: ScreenProps) {
  const { name = "" } = params, keyspace = keyspaceIn(params), action = useAction();
  async function load() {
    const found = (await api.listSubscriptions()).find((each) =>
      each.name === name && covers(keyspace, each.keyspace)
    );
    if (!found) throw new Error(`${nameOf(keyspace)} has no subscription named ${name}`);
    return found;
  }
  const loaded = useLoad(load, [name, nameOf(keyspace)], LIVE_MS);
  const found = loaded.error ? undefined : loaded.data;
  const controls = !!found && (found.owner === session.user || may(session, "write", keyspace));
  const paused = found?.state === "paused";
  const toggle = () => action.run(() => api.pauseHandler(found!, !paused).then(loaded.reload));
  const remove = () =>
    confirmThen({
      verb: "Delete Subscription",
      consequence: `${name} loses its place in ${nameOf(keyspace)}${
        found!.handler ? ", and its dead letters" : ""
      }.`,
      name,
      action: () => api.deleteSubscription(found!).then(() => navigate(href("subscriptions"))),
    });
  const actions = controls && (
    <>
      {found.handler && (
        <Button icon={paused ? Play : Pause} onClick={toggle}>{paused ? "Resume" : "Pause"}</Button>
      )}
      <IconButton label="Delete" icon={Trash2} onClick={remove} />
    </>
  );
  return (
    <Page
      title={name}
      parent={["Subscriptions", href("subscriptions")]}
      status={found?.handler && <HandlerState {...found} />}
      actions={actions}
    >
      <Problem error={action.error} />
      <Await loaded={loaded}>
        {(found) => (
          <>
            <Standing subscription={found} />
            {found.handler && controls && <DeadLetters owner={{ address: api.subscriptionPath(found) }} />}
          </>
        )}
      </Await>
    </Page>
  );
}

function Standing({ subscription }: { subscription: api.Subscription }) {
  const { keyspace, owner, filter, backlog, held_versions, held_bytes, handler, state, consumers } =
    subscription;
  const { times, values } = useRecent(subscription);
  const work: [string, string, boolean?][] = [
    ["Handled", count(subscription.handled)],
    ["To retry", count(subscription.retries)],
    ["Failures", count(subscription.failed), subscription.failed > 0],
  ];
  return (
    <>
      {handler && state === "stopped" && (
        <Notice tone="warning">No process runs this handler, so changes wait for it.</Notice>
      )}
      <Figures
        figures={[["Backlog", count(backlog)], ["History kept", bytes(held_bytes)], ...handler ? work : []]}
      />
      <div class="split">
        <Card title="Lag">
          <LiveChart label="Changes waiting" times={times} values={values.map(({ backlog }) => backlog)} />
        </Card>
        <Card title="Wiring">
          <dl class="facts padded">
            <dt>Follows</dt>
            <dd>
              <KeyspaceLink keyspace={keyspace} />
            </dd>
            <dt>Filter</dt>
            <dd>{filter ? <code>{filter}</code> : "None"}</dd>
            <dt>Owner</dt>
            <dd>{owner}</dd>
            <dt>History</dt>
            <dd>
              {held_versions ? `At most ${plural(held_versions, "old version")}` : "Nothing"} kept for it
            </dd>
            {handler && (
              <>
                <dt>Processes</dt>
                <dd>{consumers.join(", ") || "None"}</dd>
              </>
            )}
          </dl>
        </Card>
      </div>
    </>
  );
}

/** The readers whose place the server keeps: Python handlers, and other subscriptions. */

import { Rss, SquareCode } from "lucide-preact";
import { nameOf } from "../../api/keyspaces.ts";
import type { Session } from "../../api/session.ts";
import { listSubscriptions, type Subscription } from "../../api/streams.ts";
import { bytes, count } from "../../lib/format.ts";
import { LIVE_MS, useLoad } from "../../lib/hooks.ts";
import { href } from "../../lib/router.ts";
import { Await, Badge, Card, Empty, Failures, Page } from "../../ui/layout.tsx";
import { type Column, Table } from "../../ui/table.tsx";
import type { ScreenProps } from "../props.ts";

const TONES = { running: "good", stopped: "bad", paused: "warning" } as const;

export const subscriptionAddress = ({ keyspace, name }: Subscription) =>
  href("subscriptions/detail", { ...keyspace, name });

export const HandlerState = ({ state }: Subscription) => <Badge tone={TONES[state]}>{state}</Badge>;

const SHARED: Column<Subscription>[] = [
  ["Name", (each) => (
    <>
      <a href={subscriptionAddress(each)}>{each.name}</a>
      <small>{each.filter}</small>
    </>
  ), "wide"],
  ["Follows", ({ keyspace }) => nameOf(keyspace)],
  ["Backlog", ({ backlog }) => count(backlog), "number"],
];

const none = (what: string, { manages }: Session) => `No ${what} ${manages ? "yet" : "that you may see"}`;

export const SubscriptionsScreen = ({ session }: ScreenProps) => (
  <Page title="Subscriptions">
    <Await loaded={useLoad(listSubscriptions, [], LIVE_MS)}>
      {(all) => (
        <>
          <Card title="Python handlers">
            <Table
              rows={all.filter(({ handler }) => handler)}
              empty={
                <Empty icon={SquareCode} title={none("Python handlers", session)}>
                  A handler runs in your own process, with your own packages, and its writes take effect
                  exactly once. Start one with <code>tidemill run</code>.
                </Empty>
              }
              columns={[
                ...SHARED,
                ["State", HandlerState],
                ["Handled", ({ handled }) => count(handled), "number"],
                ["Dead letters", ({ dead_letters }) => <Failures count={dead_letters} />, "number"],
              ]}
            />
          </Card>
          <Card title="Other subscriptions">
            <Table
              rows={all.filter(({ handler }) => !handler)}
              empty={
                <Empty icon={Rss} title={none("subscriptions", session)}>
                  A reader of the change stream that names itself keeps its place here, as with{" "}
                  <code>tidemill watch --subscription</code>.
                </Empty>
              }
              columns={[
                ...SHARED,
                ["History kept", ({ held_bytes }) => bytes(held_bytes), "number"],
                ["Owner", ({ owner }) => owner],
              ]}
            />
          </Card>
        </>
      )}
    </Await>
  </Page>
);

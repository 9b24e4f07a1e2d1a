/** A collection's changes as they happen, each with its difference from the version before. */

import { Pause, Play, Radio } from "lucide-preact";
import { useState } from "preact/hooks";
import { type Keyspace, nameOf } from "../../api/keyspaces.ts";
import { count, plural } from "../../lib/format.ts";
import { changes } from "../../lib/json.ts";
import { href, navigate, setParams } from "../../lib/router.ts";
import { Changes } from "../../ui/changes.tsx";
import { Button, Form, TextField } from "../../ui/controls.tsx";
import { KeyspacePicker } from "../../ui/keyspace_picker.tsx";
import { Badge, Card, Empty, Page, Problem } from "../../ui/layout.tsx";
import { showValue } from "../../ui/value.tsx";
import { type Chosen, CollectionScreen } from "../collection_screen.tsx";
import type { ScreenProps } from "../props.ts";
import { type Arrival, MOST_KEPT, useTail } from "./tail.ts";

const TONES = { create: "good", update: "busy", delete: "bad", expire: "warning" } as const;
const FIELDS_SHOWN = 12;

export const ChangesScreen = ({ params }: ScreenProps) => (
  <CollectionScreen title="Changes" params={params}>
    {(chosen) => <Tail key={JSON.stringify([chosen.keyspace, params.filter])} {...chosen} />}
  </CollectionScreen>
);

function Tail({ buckets, keyspace, params: { filter } }: Chosen) {
  const [typed, setTyped] = useState(filter ?? ""), [live, setLive] = useState(true);
  const { arrivals, open, error } = useTail(keyspace, filter, live), seen = arrivals.at(0)?.number ?? 0;
  const state = !live ? "paused" : open ? "live" : error ? "not connected" : "connecting";
  return (
    <Page
      title="Changes"
      status={<Badge tone={open ? "good" : error ? "bad" : "neutral"}>{state}</Badge>}
      actions={
        <Button icon={live ? Pause : Play} onClick={() => setLive(!live)}>{live ? "Pause" : "Resume"}</Button>
      }
    >
      <Form class="row" onSubmit={() => setParams({ ...keyspace, filter: typed })}>
        <KeyspacePicker
          label="Keyspace"
          buckets={buckets}
          value={keyspace}
          onChange={(chosen) => navigate(href("changes", chosen))}
        />
        <TextField
          label="SQL++ condition"
          class="mono"
          placeholder="document.status != previous.status"
          value={typed}
          onChange={setTyped}
        />
        <Button type="submit">Filter</Button>
      </Form>
      <Problem error={typed === (filter ?? "") ? error : null} />
      <Card
        title={seen > MOST_KEPT
          ? `The latest ${MOST_KEPT} of ${count(seen)} changes`
          : seen > 0 && plural(seen, "change")}
      >
        <ol class="steps hits" aria-label="Changes">
          {arrivals.map((arrival) => <Entry key={arrival.number} arrival={arrival} keyspace={keyspace} />)}
        </ol>
        {!seen && (
          <Empty icon={Radio} title="No changes yet">
            Every {filter && "matching"} write to {nameOf(keyspace)}{" "}
            from now on appears here, with what it changed.
          </Empty>
        )}
      </Card>
    </Page>
  );
}

function Entry({ arrival, keyspace }: { arrival: Arrival; keyspace: Keyspace }) {
  const { id, operation, at } = arrival, isGone = operation === "delete" || operation === "expire";
  const previous = operation === "create" ? undefined : arrival.previous_base64 ?? arrival.previous;
  const document = isGone ? undefined : arrival.document_base64 ?? arrival.document;
  const changed = changes(previous, document),
    isBinary = !!(arrival.document_base64 ?? arrival.previous_base64);
  return (
    <li>
      <div class="actions">
        <Badge tone={TONES[operation]}>{operation}</Badge>
        {isGone ? <strong>{id}</strong> : <a href={href("documents", { ...keyspace, id })}>{id}</a>}
        <small>
          {new Date(at * 1000).toLocaleTimeString()}
          {isBinary && ", binary, shown as Base64"}
          {!changed.length && ", with the same content"}
        </small>
        <Button kind="quiet" onClick={() => showValue(id, { previous, document })}>Both Versions</Button>
      </div>
      <Changes changes={changed} most={FIELDS_SHOWN} />
    </li>
  );
}

/** Adding and editing one document. A save names the version that it is based on, so it overwrites no other. */

import { useState } from "preact/hooks";
import { getDocument, putDocument, type StoredDocument, type Write } from "../../api/documents.ts";
import { ApiError } from "../../api/http.ts";
import type { Keyspace } from "../../api/keyspaces.ts";
import { download } from "../../lib/download.ts";
import { fromNow, moment, plural } from "../../lib/format.ts";
import { useLoad } from "../../lib/hooks.ts";
import { changes, compact, indent, parseExact, parseInput, pretty } from "../../lib/json.ts";
import { mayDiscard, useUnsavedWork } from "../../lib/router.ts";
import { Changes } from "../../ui/changes.tsx";
import { Button, NumberField, SelectField, TextField } from "../../ui/controls.tsx";
import { type Closable, Dialog, FormDialog } from "../../ui/dialog.tsx";
import { Editor } from "../../ui/editor.tsx";
import { Await, Notice, Tabs } from "../../ui/layout.tsx";
import { toast } from "../../ui/toast.ts";

const STARTER = '{\n  "name": "value"\n}';
const UNITS = { seconds: 1, minutes: 60, hours: 3600, days: 86400 };
/** The API reads a longer expiry as a Unix time. */
const LONGEST_RELATIVE_SECONDS = 30 * UNITS.days;

type Expiry = "keep" | "never" | keyof typeof UNITS;

interface Props extends Closable {
  keyspace: Keyspace;
}

export function StoredDocumentDialog({ keyspace, id, onClose }: Props & { id: string }) {
  const loaded = useLoad(() => getDocument(keyspace, id), []);
  if (loaded.data?.json) return <DocumentDialog keyspace={keyspace} stored={loaded.data} onClose={onClose} />;
  if (!loaded.data && !loaded.error) return null;
  return (
    <Dialog title={id} wide onClose={onClose}>
      <div class="dialog-body">
        <Await loaded={loaded}>{(stored) => <Binary stored={stored} />}</Await>
      </div>
    </Dialog>
  );
}

function Binary({ stored }: { stored: StoredDocument }) {
  const bytes = Uint8Array.from(atob(stored.base64!), (character) => character.charCodeAt(0));
  return (
    <>
      <Notice>
        This document is {plural(bytes.length, "byte")} that are not JSON, so it cannot be edited here.
        <div class="actions">
          <Button onClick={() => download(stored.meta.id, bytes)}>Download</Button>
        </div>
      </Notice>
      <Metadata stored={stored} />
    </>
  );
}

const Metadata = ({ stored: { meta, xattrs } }: { stored: StoredDocument }) => (
  <Editor label="Metadata" language="json" value={pretty({ ...meta, xattrs })} />
);

export function DocumentDialog({ keyspace, stored, onClose }: Props & { stored?: StoredDocument }) {
  const [base, setBase] = useState(stored), [newer, setNewer] = useState<StoredDocument>();
  const [pristine, setPristine] = useState(() => stored ? indent(stored.json!) : STARTER);
  const [id, setId] = useState(stored?.meta.id ?? ""), [text, setText] = useState(pristine);
  const [expiry, setExpiry] = useState<Expiry>(stored?.meta.expiration ? "keep" : "never");
  const [amount, setAmount] = useState<number | undefined>(10), [tab, setTab] = useState("content");
  useUnsavedWork(text !== pristine);

  async function save() {
    parseInput(text, "The document");
    const version = base
      ? { cas: base.meta.cas, flags: base.meta.flags, preserveXattrs: true }
      : { insert: true };
    try {
      const reply = await putDocument(keyspace, id, compact(text), { ...version, ...lifeOf(expiry, amount) });
      toast(reply.dropped ? "The collection's pipeline dropped the document" : "Saved the document");
    } catch (error) {
      if (!(base && error instanceof ApiError && error.status === 409)) throw error;
      setNewer(await getDocument(keyspace, id));
      return false;
    }
  }
  function resolve(theirs: boolean) {
    if (theirs) {
      setPristine(indent(newer!.json!));
      setText(indent(newer!.json!));
    }
    setBase(newer);
    setNewer(undefined);
  }

  const expiresAt = base?.meta.expiration;
  return (
    <FormDialog
      title={stored ? "Edit Document" : "Add Document"}
      wide
      submit="Save"
      disabled={!!newer}
      onSubmit={save}
      onDone={onClose}
      onClose={() => mayDiscard() && onClose()}
    >
      <div class="row">
        <TextField label="ID" required disabled={!!stored} value={id} onChange={setId} />
        <SelectField
          label="Expires"
          value={expiry}
          onChange={setExpiry}
          options={[
            ...expiresAt ? [["keep", `${moment(expiresAt)} (${fromNow(expiresAt)})`] as const] : [],
            ["never", "Never"],
            ...Object.keys(UNITS).map((unit) => [unit as Expiry, `After some ${unit}`] as const),
          ]}
        />
        {expiry in UNITS && (
          <NumberField label={`Number of ${expiry}`} required min={1} value={amount} onChange={setAmount} />
        )}
      </div>
      {newer && (
        <Notice tone="warning">
          <strong>Conflict: nothing was saved.</strong> Someone else changed the document after you opened it.
          <Changes changes={changes(contentOf(base!), contentOf(newer))} />
          <div class="actions">
            <Button disabled={!newer.json} onClick={() => resolve(true)}>Load Theirs</Button>
            <Button onClick={() => resolve(false)}>Keep Mine</Button>
          </div>
        </Notice>
      )}
      {base && (
        <Tabs tabs={[["content", "Content"], ["metadata", "Metadata"]]} current={tab} onChange={setTab} />
      )}
      {base && tab === "metadata" && <Metadata stored={base} />}
      <div hidden={tab !== "content"}>
        <Editor label="Content" language="json" value={text} onChange={setText} />
      </div>
    </FormDialog>
  );
}

const contentOf = ({ json }: StoredDocument) => json ? parseExact(json) : undefined;

function lifeOf(expiry: Expiry, amount = 0): Write {
  if (expiry === "keep" || expiry === "never") return { preserveTTL: expiry === "keep" };
  const seconds = amount * UNITS[expiry];
  return { expiry: seconds > LONGEST_RELATIVE_SECONDS ? Math.round(Date.now() / 1000) + seconds : seconds };
}

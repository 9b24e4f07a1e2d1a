/** Adding and editing one document. A save names the version that it is based on, so it overwrites no other. */

import { useState } from "preact/hooks";
import { getDocument, putDocument, type StoredDocument, type Write } from "../../api/documents.ts";
import { ApiError } from "../../api/http.ts";
import type { Keyspace } from "../../api/keyspaces.ts";
import { download } from "../../lib/download.ts";
import { fromNow, moment, plural } from "../../lib/format.ts";
import { useLoad } from "../../lib/hooks.ts";
import { changes, compact, indent, parseExact, parseInput, pretty } from "../../lib/json.ts";
import { ConflictNotice } from "../../ui/conflict.tsx";
import { Button, NumberField, SelectField, TextField } from "../../ui/controls.tsx";
import { AwaitDialog, type Closable, Dialog, FormDialog } from "../../ui/dialog.tsx";
import { Editor } from "../../ui/editor.tsx";
import { Notice, Tabs } from "../../ui/layout.tsx";
import { toast } from "../../ui/toast.ts";

const STARTER = '{\n  "name": "value"\n}';
const UNITS = { seconds: 1, minutes: 60, hours: 3600, days: 86400 };
/** The API reads a longer expiry as a Unix time. */
const LONGEST_RELATIVE_SECONDS = 30 * UNITS.days;

type Expiry = "keep" | "never" | keyof typeof UNITS;

interface Props extends Closable {
  keyspace: Keyspace;
}

export function StoredDocumentDialog(
  { keyspace, id, writable, onClose }: Props & { id: string; writable: boolean },
) {
  return (
    <AwaitDialog loaded={useLoad(() => getDocument(keyspace, id), [])} onClose={onClose}>
      {(stored) =>
        stored.json && writable
          ? <DocumentDialog keyspace={keyspace} stored={stored} onClose={onClose} />
          : (
            <Dialog title={id} wide onClose={onClose}>
              <div class="dialog-body">
                {stored.json
                  ? <Editor label="Content" language="json" value={indent(stored.json)} />
                  : <Binary stored={stored} />}
                <Metadata stored={stored} />
              </div>
            </Dialog>
          )}
    </AwaitDialog>
  );
}

function Binary({ stored }: { stored: StoredDocument }) {
  const bytes = Uint8Array.from(atob(stored.base64!), (character) => character.charCodeAt(0));
  return (
    <Notice>
      This document is {plural(bytes.length, "byte")} that are not JSON, so it cannot be edited here.
      <div class="actions">
        <Button onClick={() => download(stored.meta.id, bytes)}>Download</Button>
      </div>
    </Notice>
  );
}

const Metadata = ({ stored: { meta, xattrs } }: { stored: StoredDocument }) => (
  <Editor label="Metadata" language="json" value={pretty({ ...meta, xattrs })} />
);

export function DocumentDialog({ keyspace, stored, onClose }: Props & { stored?: StoredDocument }) {
  const [base, setBase] = useState(stored);
  // It has no newer version if the document was deleted, or expired.
  const [conflict, setConflict] = useState<{ newer?: StoredDocument }>(), newer = conflict?.newer;
  const [pristine, setPristine] = useState(() => stored ? indent(stored.json!) : STARTER);
  const [id, setId] = useState(stored?.meta.id ?? ""), [text, setText] = useState(pristine);
  // Until the user chooses an expiry, it is that of whichever version the save is based on.
  const [chosen, setExpiry] = useState<Expiry>(), expiresAt = base?.meta.expiration;
  const expiry = chosen && chosen !== "keep" ? chosen : expiresAt ? "keep" : "never";
  const [amount, setAmount] = useState<number | undefined>(10), [tab, setTab] = useState("content");

  async function save() {
    parseInput(text, "The document");
    const version = base
      ? { cas: base.meta.cas, flags: base.meta.flags, preserveXattrs: true }
      : { insert: true };
    try {
      const reply = await putDocument(keyspace, id, compact(text), { ...version, ...lifeOf(expiry, amount) });
      toast(reply.dropped ? "The collection's pipeline dropped the document" : "Saved the document");
    } catch (error) {
      const status = error instanceof ApiError && error.status;
      if (stored && status === 409) setConflict({ newer: await getDocument(keyspace, id) });
      else if (base && status === 404) setConflict({});
      else throw error;
      return false;
    }
  }
  function resolve(choice: "theirs" | "mine") {
    if (choice === "theirs") {
      setExpiry(undefined);
      setPristine(indent(newer!.json!));
      setText(indent(newer!.json!));
    }
    setBase(newer);
    setConflict(undefined);
    setTab("content");
  }

  return (
    <FormDialog
      title={stored ? "Edit Document" : "Add Document"}
      wide
      submit="Save"
      disabled={!!conflict}
      onSubmit={save}
      unsaved={text !== pristine}
      input={text}
      onClose={onClose}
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
      {conflict && (
        <ConflictNotice
          what="document"
          theirs={newer && [
            ...changes(base && contentOf(base), contentOf(newer)),
            ...changes(base && expiryOf(base), expiryOf(newer)),
          ]}
          unloadable={!newer?.json}
          onChoose={resolve}
        />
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

const expiryOf = ({ meta: { expiration } }: StoredDocument) => ({
  "(expires)": expiration ? moment(expiration) : "never",
});

function lifeOf(expiry: Expiry, amount = 0): Write {
  if (expiry === "keep" || expiry === "never") return { preserveTTL: expiry === "keep" };
  const seconds = amount * UNITS[expiry];
  return { expiry: seconds > LONGEST_RELATIVE_SECONDS ? Math.round(Date.now() / 1000) + seconds : seconds };
}

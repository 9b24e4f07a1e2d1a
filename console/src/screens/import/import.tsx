/** Importing a file: choose it, check how it is read, and watch it load. */

import { FileUp } from "lucide-preact";
import { useState } from "preact/hooks";
import { deleteWithPrefix } from "../../api/documents.ts";
import { newRequestId } from "../../api/http.ts";
import { type Job, previewImport } from "../../api/imports.ts";
import { listPipelines } from "../../api/ingest.ts";
import { destination, keyspaceIn, keyspacesOf, listBuckets, nameOf } from "../../api/keyspaces.ts";
import { plural } from "../../lib/format.ts";
import { useAction, useFields, useLoad, useSettled } from "../../lib/hooks.ts";
import type { ScreenProps } from "../props.ts";
import { Button, CheckField, FileButton, Form, SelectField, TextField } from "../../ui/controls.tsx";
import { Await, Card, Empty, Notice, Page, Problem } from "../../ui/layout.tsx";
import { inFormTerms } from "./advice.ts";
import { FilePreview, ReadingFields } from "./preview.tsx";
import { type Imported, Running } from "./running.tsx";

export function ImportScreen({ params, session }: ScreenProps) {
  const [{ file, job, earlier }, setState] = useState<{ file?: File; job?: Job; earlier?: Imported }>({});
  const startOver = () => setState({});
  return (
    <Page title="Import" actions={file && !job && <Button onClick={startOver}>Choose Another File</Button>}>
      {!file && (
        <DropZone onFile={(file) => setState({ file })} />
      )}
      {file && (
        <div class="stack" hidden={!!job}>
          <Setup
            file={file}
            target={params.bucket && nameOf(keyspaceIn(params))}
            manages={session.manages}
            earlier={earlier}
            onStart={(job) => setState({ file, job })}
          />
        </div>
      )}
      {job && <Running job={job} onBack={(earlier) => setState({ file, earlier })} onAnother={startOver} />}
    </Page>
  );
}

function DropZone({ onFile }: { onFile: (file: File) => void }) {
  const [over, setOver] = useState(false);
  function onDrag(event: DragEvent) {
    event.preventDefault();
    setOver(event.type === "dragover");
    const [file] = event.dataTransfer?.files ?? [];
    if (event.type === "drop" && file) onFile(file);
  }
  return (
    <div class={`drop-zone ${over ? "over" : ""}`} onDragOver={onDrag} onDragLeave={onDrag} onDrop={onDrag}>
      <Empty
        icon={FileUp}
        title="Drop a file here"
        action={<FileButton kind="primary" onFile={onFile}>Choose a File</FileButton>}
      >
        CSV, JSON or JSON Lines, also packed with gzip. You see how it will be read before anything is stored.
      </Empty>
    </div>
  );
}

interface SetupProps {
  file: File;
  target?: string;
  manages: boolean;
  /** What came of importing the file with other options. */
  earlier?: Imported;
  onStart(job: Job): void;
}

function Setup({ file, target, manages, earlier, onStart }: SetupProps) {
  const suggested = file.name.replace(/\..*/, "").toLowerCase().replace(/[^a-z0-9_-]+/g, "-");
  const [name, setName] = useState(target ?? suggested), starting = useAction();
  const [{ pipeline, existing, undo }, set] = useFields({ pipeline: "", existing: "replace", undo: true });
  const [reading, correct] = useFields<Job["reading"]>({});
  const buckets = useLoad(listBuckets, [earlier]).data;
  const pipelines = useLoad(async () => manages ? await listPipelines() : [], []).data ?? [];

  const { keyspace, hint } = destination(name, buckets ?? [], suggested);
  const job = { file, reading, pipeline, existing, keyspace };
  const settled = useSettled(JSON.stringify([keyspace, reading, pipeline]));
  const previewed = { ...job, keyspace: name ? keyspace : keyspaceIn({ bucket: "preview" }) };
  const preview = useLoad((signal) => previewImport(previewed, signal), [settled]);
  const [last, setLast] = useState(preview.data);
  if (preview.data && preview.data !== last) setLast(preview.data);

  const start = () =>
    starting.run(async () => {
      if (earlier?.keyPrefix && undo) await deleteWithPrefix(earlier.keyspace, earlier.keyPrefix);
      onStart({ ...job, id: newRequestId() });
    });
  const error = preview.error && new Error(inFormTerms(preview.error.message));
  return (
    <>
      <Card title={file.name}>
        <Form class="stack padded" onSubmit={start}>
          <div class="grid">
            <TextField
              label="Into"
              hint={buckets && hint}
              required
              suggestions={keyspacesOf(buckets ?? []).map(nameOf)}
              value={name}
              onChange={setName}
            />
            <TextField
              label="Document ID"
              hint="A column, or a pattern: user::{id}"
              placeholder="Generated"
              suggestions={last?.columns.map(({ name }) => name)}
              value={reading.key}
              onChange={(key) => correct({ key: key || undefined })}
            />
            <SelectField
              label="Pipeline"
              options={[["", "The collection's own, if any"], ...pipelines.map(({ name }) => name)]}
              value={pipeline}
              onChange={(pipeline) => set({ pipeline })}
            />
            <SelectField
              label="If an ID is taken"
              options={[["replace", "Replace the document"], ["keep", "Keep the document"], [
                "reject",
                "Reject the row",
              ]]}
              value={existing}
              onChange={(existing) => set({ existing })}
            />
          </div>
          <ReadingFields reading={reading} correct={correct} />
          {!!earlier?.stored && (
            <Notice tone="warning">
              The last import stored {plural(earlier.stored, "document")} in {nameOf(earlier.keyspace)}.
              {earlier.keyPrefix
                ? (
                  <CheckField
                    label="Delete those with generated IDs first"
                    value={undo}
                    onChange={(undo) => set({ undo })}
                  />
                )
                : " They stay, unless a row has the same ID again."}
            </Notice>
          )}
          <Problem error={starting.error} />
          <div class="actions">
            <Button type="submit" kind="primary" disabled={!buckets || starting.busy}>Import</Button>
          </div>
        </Form>
      </Card>
      <Await loaded={{ ...preview, error, data: preview.data ?? (error ? undefined : last) }}>
        {(found) => <FilePreview preview={found} reading={reading} correct={correct} />}
      </Await>
    </>
  );
}

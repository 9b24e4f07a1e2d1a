/** Importing a file: choose it, check how it is read, and watch it load. */

import { FileUp } from "lucide-preact";
import { useState } from "preact/hooks";
import { type Job, previewImport } from "../../api/imports.ts";
import { listPipelines } from "../../api/ingest.ts";
import { keyspaceIn, keyspacesOf, listBuckets, nameOf } from "../../api/keyspaces.ts";
import { useFields, useLoad, useSettled } from "../../lib/hooks.ts";
import type { ScreenProps } from "../props.ts";
import { Button, FileButton, Form, SelectField, TextField } from "../../ui/controls.tsx";
import { Await, Card, Empty, Page } from "../../ui/layout.tsx";
import { FilePreview, ReadingFields } from "./preview.tsx";
import { Running } from "./running.tsx";

export function ImportScreen({ params, session }: ScreenProps) {
  const [file, setFile] = useState<File>(), [job, setJob] = useState<Job>();
  function startOver() {
    setFile(undefined);
    setJob(undefined);
  }
  return (
    <Page title="Import" actions={file && !job && <Button onClick={startOver}>Choose Another File</Button>}>
      {!file && <DropZone onFile={setFile} />}
      {file && (
        <div class="stack" hidden={!!job}>
          <Setup
            file={file}
            target={params.bucket && nameOf(keyspaceIn(params))}
            manages={session.manages}
            onStart={setJob}
          />
        </div>
      )}
      {job && (
        <Running
          job={job}
          onBack={() => setJob(undefined)}
          onAnother={startOver}
        />
      )}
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
        CSV, JSON or JSON Lines. You see how it will be read before anything is stored.
      </Empty>
    </div>
  );
}

function Setup(
  { file, target, manages, onStart }: {
    file: File;
    target?: string;
    manages: boolean;
    onStart(job: Job): void;
  },
) {
  const suggested = file.name.replace(/\..*/, "").toLowerCase().replace(/[^a-z0-9_-]+/g, "-");
  const [name, setName] = useState(target ?? suggested);
  const [{ pipeline, existing }, set] = useFields({ pipeline: "", existing: "replace" });
  const [reading, correct] = useFields<Job["reading"]>({});
  const known = keyspacesOf(useLoad(listBuckets, []).data ?? []);
  const pipelines = useLoad(async () => manages ? await listPipelines() : [], []).data ?? [];

  const existent = known.find((each) => nameOf(each) === name), parts = name.split(".");
  const [bucket, scope, collection] = parts.length === 3 ? parts : [name];
  const job = {
    file,
    reading,
    pipeline,
    existing,
    keyspace: existent ?? keyspaceIn({ bucket, scope, collection }),
  };
  const settled = useSettled(JSON.stringify([job.keyspace, reading, pipeline]));
  const previewed = { ...job, keyspace: name ? job.keyspace : keyspaceIn({ bucket: "preview" }) };
  const preview = useLoad((signal) => previewImport(previewed, signal), [settled]);
  const [last, setLast] = useState(preview.data);
  if (preview.data && preview.data !== last) setLast(preview.data);

  return (
    <>
      <Card title={file.name}>
        <Form class="stack padded" onSubmit={() => onStart(job)}>
          <div class="grid">
            <TextField
              label="Into"
              hint={existent ? "It exists already." : "A new bucket, or bucket.scope.collection."}
              required
              list="keyspaces"
              value={name}
              onChange={setName}
            />
            <TextField
              label="Document ID"
              hint="A column, or a pattern: user::{id}"
              placeholder="Generated"
              list="columns"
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
          <datalist id="keyspaces">
            {known.map(nameOf).map((name) => <option key={name} value={name} />)}
          </datalist>
          <datalist id="columns">
            {last?.columns.map(({ name }) => <option key={name} value={name} />)}
          </datalist>
          <ReadingFields reading={reading} correct={correct} />
          <div class="actions">
            <Button type="submit" kind="primary">Import</Button>
          </div>
        </Form>
      </Card>
      <Await loaded={{ ...preview, data: preview.data ?? last }}>
        {(found) => <FilePreview file={file} preview={found} reading={reading} correct={correct} />}
      </Await>
    </>
  );
}

/** Running a sample document through a pipeline, to see what each processor changes. */

import { FlaskConical } from "lucide-preact";
import { useState } from "preact/hooks";
import { reasonIn } from "../../api/http.ts";
import { indexThrough, type ProcessorResult, simulate } from "../../api/ingest.ts";
import { keyspaceIn, keyspacesOf, listBuckets, nameOf } from "../../api/keyspaces.ts";
import { useAction, useFields } from "../../lib/hooks.ts";
import { changes, type Fields, isObject, parseInput, pretty } from "../../lib/json.ts";
import { href, navigate } from "../../lib/router.ts";
import { Changes } from "../../ui/changes.tsx";
import { Button, TextField } from "../../ui/controls.tsx";
import { type Closable, FormDialog, openDialog } from "../../ui/dialog.tsx";
import { Editor } from "../../ui/editor.tsx";
import { Badge, Card, Problem, type Tone } from "../../ui/layout.tsx";
import { toast } from "../../ui/toast.ts";

const METADATA = { _index: "sample", _id: "1" };
const TONES: Record<ProcessorResult["status"], Tone> = {
  success: "good",
  skipped: "neutral",
  dropped: "warning",
  error_ignored: "warning",
  error: "bad",
};

/** `stored` names the pipeline while the editor holds what is saved. */
export function Simulation({ definition, stored }: { definition: string; stored?: string }) {
  const [text, setText] = useState('{\n  "message": "hello"\n}'), action = useAction();
  const [trace, setTrace] = useState<{ source: Fields; results: ProcessorResult[] }>();
  function sample() {
    const source = parseInput(text, "The document");
    if (!isObject(source)) throw new Error("The document must be a JSON object");
    return source;
  }
  const run = () =>
    action.run(async () => {
      setTrace(undefined);
      const source = sample();
      const [results] = await simulate(parseInput(definition, "The definition"), [{
        ...METADATA,
        _source: source,
      }]);
      setTrace({ source, results });
    });
  const store = () =>
    openDialog((close) => <StoreDialog pipeline={stored!} sample={sample} onClose={close} />);
  const actions = (
    <>
      <Button disabled={!stored} title={stored ? undefined : "Save the pipeline first"} onClick={store}>
        Store Document
      </Button>
      <Button icon={FlaskConical} disabled={action.busy} onClick={run}>Simulate</Button>
    </>
  );
  return (
    <Card title="Sample document" actions={actions}>
      <Editor
        label="Sample document"
        language="json"
        size="small"
        value={text}
        onChange={setText}
        onRun={run}
      />
      <Problem error={action.error} />
      {trace && <Trace {...trace} />}
    </Card>
  );
}

function Trace({ source, results }: { source: Fields; results: ProcessorResult[] }) {
  let current = { ...METADATA, _source: source };
  const flat = ({ _index, _id, _source }: typeof current) => ({ ..._source, _index, _id });
  const steps = results.map((result, index) => {
    const before = current;
    current = result.doc ?? current;
    const changed = changes(flat(before), flat(current));
    return (
      <li key={index}>
        <div class="actions">
          <Badge tone={TONES[result.status]}>{result.status.replace("_", " ")}</Badge>
          <strong>{result.processor_type}</strong>
          <small>{result.description ?? result.tag}</small>
          {result.status === "success" && !changed.length && <small>changed nothing</small>}
        </div>
        <Problem error={reasonIn(result.ignored_error ?? result)} />
        {changed.length > 0 && <Changes changes={changed} />}
      </li>
    );
  });
  const kept = !["error", "dropped"].includes(results.at(-1)?.status ?? "");
  return (
    <ol class="steps" aria-label="Processors">
      {steps}
      <li>
        <strong>Result</strong>
        {kept ? <pre>{pretty(current._source)}</pre> : <p>The document would not be stored.</p>}
      </li>
    </ol>
  );
}

function StoreDialog({ pipeline, sample, onClose }: { pipeline: string; sample(): Fields } & Closable) {
  const [{ index, id }, set] = useFields({ index: "", id: "" });
  async function store() {
    const { _index, _id, result } = await indexThrough(pipeline, index, id, sample());
    if (result === "noop") return toast("The pipeline dropped the document");
    const keyspace = keyspacesOf(await listBuckets()).find((each) => nameOf(each) === _index);
    navigate(href("documents", { ...keyspace ?? keyspaceIn({ bucket: _index }), id: _id }));
  }
  return (
    <FormDialog title="Store Document" submit="Store" onSubmit={store} onClose={onClose}>
      <p>The sample document goes through {pipeline} and is stored, in place of any with its ID.</p>
      <TextField
        label="Into"
        hint="A bucket, which is created if need be, or bucket.scope.collection."
        required
        value={index}
        onChange={(index) => set({ index })}
      />
      <TextField label="ID" placeholder="Generated" value={id} onChange={(id) => set({ id })} />
    </FormDialog>
  );
}

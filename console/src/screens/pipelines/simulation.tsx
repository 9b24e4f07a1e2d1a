/** Running a sample document through a pipeline, to see what each processor changes. */

import { FlaskConical } from "lucide-preact";
import { reasonIn } from "../../api/http.ts";
import { indexThrough, type ProcessorResult, simulate } from "../../api/ingest.ts";
import { DEFAULT, destination, keyspaceIn, keyspacesOf, listBuckets, nameOf } from "../../api/keyspaces.ts";
import { useAction, useFields, useLoad, useOutcome } from "../../lib/hooks.ts";
import { changes, type Fields, isObject, parseInput, pretty } from "../../lib/json.ts";
import { useRemembered } from "../../lib/remembered.ts";
import { href, navigate } from "../../lib/router.ts";
import { useShortcut } from "../../lib/shortcuts.ts";
import { Changes } from "../../ui/changes.tsx";
import { Button, TextField } from "../../ui/controls.tsx";
import { type Closable, FormDialog, openDialog } from "../../ui/dialog.tsx";
import { Editor } from "../../ui/editor.tsx";
import { Badge, Card, Problem, type Tone } from "../../ui/layout.tsx";
import { toast } from "../../ui/toast.ts";
import { located } from "./mistakes.ts";

const METADATA = { _index: "sample", _id: "1" };
const TONES: Record<ProcessorResult["status"], Tone> = {
  success: "good",
  skipped: "neutral",
  dropped: "warning",
  error_ignored: "warning",
  error: "bad",
};

interface Props {
  /** Undefined until it is first saved. */
  name?: string;
  definition: string;
  unsaved: boolean;
  onMistake(mistake?: Error): void;
}

export function Simulation({ name, definition, unsaved, onMistake }: Props) {
  const [latest, setLatest] = useRemembered("sample", '{\n  "message": "hello"\n}');
  const [own, setOwn] = useRemembered<string | null>(`sample of ${name ?? ""}`, null),
    text = name && own !== null ? own : latest;
  const action = useAction([definition, text]);
  const [trace, setTrace] = useOutcome<{ source: Fields; results: ProcessorResult[] }>([definition, text]);
  const stored = unsaved ? undefined : name;
  function setText(text: string) {
    setLatest(text);
    setOwn(text);
  }
  function sample() {
    const source = parseInput(text, "The document");
    if (!isObject(source)) throw new Error("The document must be a JSON object");
    return source;
  }
  const run = () =>
    action.run(async () => {
      setTrace(undefined);
      onMistake(undefined);
      const source = sample(), documents = [{ ...METADATA, _source: source }];
      const [results] = await simulate(parseInput(definition, "The definition"), documents).catch((error) => {
        onMistake(error = located(error, definition));
        throw error;
      });
      setTrace({ source, results });
    });
  useShortcut("enter", run);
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
  const buckets = useLoad(listBuckets, []).data ?? [], into = destination(index, buckets, DEFAULT);
  async function store() {
    if (!into.exists && nameOf(into.keyspace) !== into.keyspace.bucket) {
      throw new Error(`${index} is no collection. Name one that exists, or a bucket.`);
    }
    const { _index, _id, result } = await indexThrough(pipeline, nameOf(into.keyspace), id, sample());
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
        suggestions={keyspacesOf(buckets).map(nameOf)}
        value={index}
        onChange={(index) => set({ index })}
      />
      <TextField label="ID" placeholder="Generated" value={id} onChange={(id) => set({ id })} />
    </FormDialog>
  );
}

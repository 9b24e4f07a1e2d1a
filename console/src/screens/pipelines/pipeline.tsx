/** Editing a pipeline, beside a simulation of it. */

import { useState } from "preact/hooks";
import * as api from "../../api/ingest.ts";
import { useAction, useLoad } from "../../lib/hooks.ts";
import { parseInput, pretty } from "../../lib/json.ts";
import { href, setParams, useUnsavedWork } from "../../lib/router.ts";
import type { ScreenProps } from "../props.ts";
import { Button, Form, TextField } from "../../ui/controls.tsx";
import { Editor } from "../../ui/editor.tsx";
import { Await, Card, Page, Problem } from "../../ui/layout.tsx";
import { toast } from "../../ui/toast.ts";
import { Simulation } from "./simulation.tsx";

const STARTER = {
  description: "",
  processors: [{ set: { field: "received", value: "{{{_ingest.timestamp}}}" } }],
};

const find = async (name: string) => (await api.listPipelines()).find((each) => each.name === name);

export function PipelineScreen({ params: { name } }: ScreenProps) {
  // Saving a new pipeline puts its name in the address, which must not start the editor afresh.
  const [created, setCreated] = useState<string>(), opened = name === created ? undefined : name;
  async function load() {
    const definition = opened ? (await find(opened))?.definition : STARTER;
    if (!definition) throw new Error(`There is no pipeline named ${opened}`);
    return pretty(definition);
  }
  function onCreated(name: string) {
    setCreated(name);
    setParams({ name }, { replace: true });
  }
  return (
    <Page title={name ?? "New pipeline"} parent={["Pipelines", href("pipelines")]}>
      <Await loaded={useLoad(load, [opened])}>
        {(initial) => <Workbench stored={name} initial={initial} onCreated={onCreated} />}
      </Await>
    </Page>
  );
}

function Workbench(
  { stored, initial, onCreated }: { stored?: string; initial: string; onCreated(name: string): void },
) {
  const [name, setName] = useState(stored ?? ""), action = useAction();
  const [text, setText] = useState(initial), [saved, setSaved] = useState(initial);
  useUnsavedWork(text !== saved);
  const save = () =>
    action.run(async () => {
      if (!name) throw new Error("The pipeline needs a name");
      if (!stored && await find(name)) throw new Error(`A pipeline named ${name} already exists`);
      await api.putPipeline(name, parseInput(text, "The definition"));
      setSaved(text);
      toast("Saved the pipeline");
      if (!stored) onCreated(name);
    });
  const actions = (
    <Form class="actions" onSubmit={save}>
      {!stored && <TextField bare label="Name" placeholder="Name" required value={name} onChange={setName} />}
      <Button type="submit" kind="primary" disabled={action.busy}>Save</Button>
    </Form>
  );
  return (
    <div class="split">
      <Card title="Definition" actions={actions}>
        <Problem error={action.error} />
        <Editor
          label="Definition"
          language="json"
          size="tall"
          value={text}
          onChange={setText}
          onSave={save}
        />
      </Card>
      <Simulation definition={text} stored={text === saved ? stored : undefined} />
    </div>
  );
}

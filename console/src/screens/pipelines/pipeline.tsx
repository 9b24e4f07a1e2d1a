/** Editing a pipeline, beside a simulation of it. */

import { useRef, useState } from "preact/hooks";
import * as api from "../../api/ingest.ts";
import { useDraft } from "../../lib/draft.ts";
import { useAction, useLoad, useOutcome } from "../../lib/hooks.ts";
import { parseInput, pretty } from "../../lib/json.ts";
import { type Opened, same } from "../../lib/merge.ts";
import { href, setParams, useUnsavedWork } from "../../lib/router.ts";
import { useShortcut } from "../../lib/shortcuts.ts";
import type { ScreenProps } from "../props.ts";
import { DraftConflict } from "../../ui/conflict.tsx";
import { Button, Form, TextField } from "../../ui/controls.tsx";
import { Editor } from "../../ui/editor.tsx";
import { Await, Card, Page, Problem } from "../../ui/layout.tsx";
import { toast } from "../../ui/toast.ts";
import { located } from "./mistakes.ts";
import { Simulation } from "./simulation.tsx";

interface Text {
  text: string;
}

const STARTER = {
  text: pretty({
    description: "",
    processors: [{ set: { field: "received", value: "{{{_ingest.timestamp}}}" } }],
  }),
};

/** A pipeline as text, laid out as in `known` if that is what is stored. */
async function openText(name: string, known?: Text): Promise<Opened<Text>> {
  const { value, write } = await api.openPipeline(name);
  const isKnown = known && same(JSON.parse(known.text), JSON.parse(pretty(value) ?? "null"));
  return {
    value: isKnown ? known : value === undefined ? undefined : { text: pretty(value) },
    write: ({ text }) => write(parseInput(text, "The definition")),
  };
}

export function PipelineScreen({ params: { name } }: ScreenProps) {
  // Every change of address starts the editor afresh, except the one that names a pipeline just saved.
  const visit = useRef({ name });
  if (visit.current.name !== name) visit.current = { name };
  function onCreated(name: string) {
    visit.current.name = name;
    setParams({ name }, { replace: true });
  }
  async function load() {
    const stored = name ? (await openText(name)).value : undefined;
    if (name && !stored) throw new Error(`There is no pipeline named ${name}`);
    return { stored };
  }
  return (
    <Page title={name ?? "New pipeline"} parent={["Pipelines", href("pipelines")]}>
      <Await loaded={useLoad(load, [visit.current])}>
        {({ stored }) => <Workbench name={name} stored={stored} onCreated={onCreated} />}
      </Await>
    </Page>
  );
}

function Workbench(
  { name, stored, onCreated }: { name?: string; stored?: Text; onCreated(name: string): void },
) {
  const [typed, setTyped] = useState(""), draft = useDraft(stored, STARTER), { text } = draft.value;
  const action = useAction([typed, text]), [mistake, setMistake] = useOutcome<Error>(text);
  useUnsavedWork(draft.unsaved);

  async function openNew(): Promise<Opened<Text>> {
    if ((await api.listPipelines()).some((each) => each.name === typed)) {
      throw new Error(`A pipeline named ${typed} already exists`);
    }
    return {
      value: undefined,
      write: ({ text }) => api.putPipeline(typed, parseInput(text, "The definition"), null),
    };
  }
  const save = () =>
    action.run(async () => {
      if (!name && !typed) throw new Error("The pipeline needs a name");
      setMistake(undefined);
      const saved = await draft.save(name ? () => openText(name, draft.base) : openNew).catch((error) => {
        throw located(error, text);
      });
      if (!saved) return;
      toast("Saved the pipeline");
      if (!name) onCreated(typed);
    });
  useShortcut("s", save);

  const actions = (
    <Form class="actions" onSubmit={save}>
      <TextField
        bare
        label="Name"
        placeholder="Name"
        required
        readOnly={!!name}
        value={name ?? typed}
        onChange={setTyped}
      />
      <Button type="submit" kind="primary" disabled={action.busy || !!draft.conflict}>Save</Button>
    </Form>
  );
  return (
    <div class="split">
      <Card title="Definition" actions={actions}>
        <Problem error={action.error} />
        <DraftConflict what="pipeline" draft={draft} />
        <Editor
          label="Definition"
          language="json"
          size="tall"
          value={text}
          mistake={mistake ?? action.error}
          onChange={(text) => draft.edit({ text })}
        />
      </Card>
      <Simulation name={name} definition={text} unsaved={draft.unsaved} onMistake={setMistake} />
    </div>
  );
}

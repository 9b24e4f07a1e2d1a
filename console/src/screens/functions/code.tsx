/** Editing a function's code, beside a dry run of it. */

import { useState } from "preact/hooks";
import * as api from "../../api/functions.ts";
import { useAction } from "../../lib/hooks.ts";
import { href, navigate } from "../../lib/router.ts";
import { Button } from "../../ui/controls.tsx";
import { Editor, type Mistake } from "../../ui/editor.tsx";
import { Card, Problem } from "../../ui/layout.tsx";
import { toast } from "../../ui/toast.ts";
import { completions } from "./completions.ts";
import { DryRun } from "./dry_run.tsx";
import { store } from "./lifecycle.tsx";

interface Props {
  /** With the code that is in the editor. */
  definition: api.Definition;
  reading?: api.Reading;
  onEdit: (code: string) => void;
  onSaved: () => void;
}

export function Code({ definition, reading, onEdit, onSaved }: Props) {
  const action = useAction(), [mistake, setMistake] = useState<Mistake>();
  const { appcode, depcfg, settings: { language = "javascript" } } = definition;
  const running = reading?.state === "deployed";
  const save = (then: () => void) =>
    action.run(async () => {
      setMistake(undefined);
      await store({ ...await api.getFunction(api.identityOf(definition)), appcode }, reading);
      toast(running ? "Redeployed the function" : "Saved the code");
      then();
    });
  const actions = (
    <>
      {!running && (
        <Button disabled={action.busy} onClick={() => save(() => navigate(href("functions")))}>
          Save and Return
        </Button>
      )}
      <Button kind="primary" disabled={action.busy} onClick={() => save(onSaved)}>
        {running ? "Save and Redeploy" : "Save"}
      </Button>
    </>
  );
  return (
    <div class="split uneven">
      <Card title={language === "typescript" ? "TypeScript" : "JavaScript"} actions={actions}>
        <Problem error={action.error} />
        <Editor
          label="Code"
          size="tall"
          language={language}
          value={appcode}
          mistake={mistake ?? action.error}
          complete={completions(depcfg)}
          onChange={onEdit}
          onSave={() => save(onSaved)}
        />
      </Card>
      <DryRun definition={definition} onMistake={setMistake} />
    </div>
  );
}

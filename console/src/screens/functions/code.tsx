/** Editing a function's code, beside a dry run of it. A bundled module's own files are only shown. */

import { useLayoutEffect, useMemo, useState } from "preact/hooks";
import * as api from "../../api/functions.ts";
import { useDraft } from "../../lib/draft.ts";
import { useAction, useOutcome } from "../../lib/hooks.ts";
import { href, navigate, useUnsavedWork } from "../../lib/router.ts";
import { useShortcut } from "../../lib/shortcuts.ts";
import { DraftConflict } from "../../ui/conflict.tsx";
import { Button, SelectField } from "../../ui/controls.tsx";
import { Editor, type Mistake } from "../../ui/editor.tsx";
import { Card, Notice, Problem } from "../../ui/layout.tsx";
import { toast } from "../../ui/toast.ts";
import { completions } from "./completions.ts";
import { DryRun } from "./dry_run.tsx";
import { ownFilesOf } from "./modules.ts";

interface Props {
  /** As it is stored now. */
  definition: api.Definition;
  shown: boolean;
  running: boolean;
  onUnsaved: (unsaved: boolean) => void;
  onSaved: () => void;
}

export function Code({ definition, shown, running, onUnsaved, onSaved }: Props) {
  const draft = useDraft({ appcode: definition.appcode }), { appcode } = draft.value;
  const action = useAction(appcode), [mistake, setMistake] = useOutcome<Mistake>(appcode);
  const files = useMemo(() => ownFilesOf(draft.base!.appcode), [draft.base]);
  const { depcfg, settings: { language = "javascript" } } = definition;
  useUnsavedWork(draft.unsaved);
  useLayoutEffect(() => onUnsaved(draft.unsaved), [draft.unsaved]);
  useLayoutEffect(() => draft.follow({ appcode: definition.appcode }), [definition.appcode]);

  const save = (then?: () => void) =>
    action.run(async () => {
      setMistake(undefined);
      if (
        !await draft.save(() => api.openFunction(api.identityOf(definition), "appcode")).finally(onSaved)
      ) return;
      toast(running ? "Redeployed the function" : "Saved the code");
      then?.();
    });
  useShortcut("s", !files && (() => save()));

  const disabled = action.busy || !!draft.conflict;
  const actions = (
    <>
      {!running && (
        <Button disabled={disabled} onClick={() => save(() => navigate(href("functions")))}>
          Save and Return
        </Button>
      )}
      <Button kind="primary" disabled={disabled} onClick={() => save()}>
        {running ? "Save and Redeploy" : "Save"}
      </Button>
    </>
  );
  return (
    <div class="split uneven">
      {files
        ? <Module files={files} />
        : (
          <Card title={language === "typescript" ? "TypeScript" : "JavaScript"} actions={actions}>
            <Problem error={action.error} />
            <DraftConflict what="code" draft={draft} />
            <Editor
              label="Code"
              size="tall"
              language={language}
              value={appcode}
              mistake={mistake ?? action.error}
              complete={completions(depcfg)}
              onChange={(appcode) => draft.edit({ appcode })}
            />
          </Card>
        )}
      <DryRun definition={{ ...definition, appcode }} shown={shown} onMistake={setMistake} />
    </div>
  );
}

function Module({ files }: { files: Map<string, string> }) {
  const [chosen, setChosen] = useState(""), names = [...files.keys()];
  const name = files.has(chosen) ? chosen : names[0];
  return (
    <Card
      title="Module"
      actions={<SelectField<string> bare label="File" options={names} value={name} onChange={setChosen} />}
    >
      <Notice>
        It was bundled from these files. Change them where they are kept, and run{" "}
        <code>tidemill function deploy</code> or <code>tidemill apply</code>.
      </Notice>
      <Editor label="Code" size="tall" language="typescript" value={files.get(name)!} />
    </Card>
  );
}

/** One function: its activity, code, log, timers and dead letters. */

import { Bug, Download, Settings2, Trash2 } from "lucide-preact";
import { useState } from "preact/hooks";
import * as api from "../../api/functions.ts";
import { download } from "../../lib/download.ts";
import { useLoad } from "../../lib/hooks.ts";
import { pretty } from "../../lib/json.ts";
import { href, navigate, setParams, useUnsavedWork } from "../../lib/router.ts";
import type { ScreenProps } from "../props.ts";
import { Button, IconButton } from "../../ui/controls.tsx";
import { confirmThen, openDialog } from "../../ui/dialog.tsx";
import { Await, Page, Problem, Tabs } from "../../ui/layout.tsx";
import { Activity } from "./activity.tsx";
import { Code } from "./code.tsx";
import { DeadLetters } from "./dead_letters.tsx";
import { DebuggerDialog } from "./debugger.tsx";
import { FunctionDialog } from "./form.tsx";
import { Lifecycle, State, useReadings } from "./lifecycle.tsx";
import { Log, Timers } from "./records.tsx";

export function FunctionScreen({ params: { name = "", bucket, scope, tab = "activity" } }: ScreenProps) {
  const identity = { name, bucket, scope };
  return <FunctionPage key={api.titleOf(identity)} identity={identity} tab={tab} />;
}

function FunctionPage({ identity, tab }: { identity: api.Identity; tab: string }) {
  const loaded = useLoad(() => api.getFunction(identity), []), definition = loaded.data;
  const readings = useReadings(), reading = readings.data?.get(api.titleOf(identity));
  const [draft, setDraft] = useState<string>();
  const unsaved = draft !== undefined && draft !== definition?.appcode;
  useUnsavedWork(unsaved);

  function reload() {
    loaded.reload();
    readings.reload();
  }
  const configure = () =>
    openDialog((close) => <FunctionDialog existing={definition} reading={reading} onClose={close} />).then(
      reload,
    );
  const debug = () => openDialog((close) => <DebuggerDialog identity={identity} onClose={close} />);
  const remove = () =>
    confirmThen({
      verb: "Delete Function",
      consequence: "Its code, log and dead letters are deleted for good.",
      name: identity.name,
      action: () => api.deleteFunction(identity).then(() => navigate(href("functions"))),
    });

  const actions = definition && (
    <>
      <Lifecycle definition={definition} reading={reading} unsaved={unsaved} onChange={reload} />
      <Button icon={Settings2} onClick={configure}>Settings</Button>
      <IconButton label="Debug" icon={Bug} disabled={reading?.state !== "deployed"} onClick={debug} />
      <IconButton
        label="Export"
        icon={Download}
        onClick={() => download(`${identity.name}.json`, pretty([definition]))}
      />
      <IconButton label="Delete" icon={Trash2} disabled={reading?.state !== "undeployed"} onClick={remove} />
    </>
  );
  return (
    <Page
      title={api.titleOf(identity)}
      parent={["Functions", href("functions")]}
      status={<State reading={reading} />}
      actions={actions}
    >
      <Problem error={reading?.error ?? readings.error} />
      <Await loaded={loaded}>
        {(definition) => (
          <>
            <Tabs
              current={tab}
              onChange={(tab) => setParams({ tab }, { replace: true })}
              tabs={[
                ["activity", "Activity"],
                ["code", unsaved ? "Code •" : "Code"],
                ["log", "Log"],
                ["timers", "Timers", reading?.timers],
                ["letters", "Dead Letters", reading?.deadLetters],
              ]}
            />
            <div class="stack" hidden={tab !== "activity"}>
              {reading && <Activity definition={definition} reading={reading} />}
            </div>
            <div hidden={tab !== "code"}>
              <Code
                definition={{ ...definition, appcode: draft ?? definition.appcode }}
                reading={reading}
                onEdit={setDraft}
                onSaved={reload}
              />
            </div>
            {tab === "log" && <Log identity={identity} />}
            {tab === "timers" && <Timers identity={identity} />}
            {tab === "letters" && <DeadLetters identity={identity} />}
          </>
        )}
      </Await>
    </Page>
  );
}

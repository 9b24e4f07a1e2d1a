/** One function: its activity, code, log, timers, outbox and dead letters. */

import { Bug, Download, Settings2, Trash2 } from "lucide-preact";
import { useState } from "preact/hooks";
import * as api from "../../api/functions.ts";
import { download } from "../../lib/download.ts";
import { SLOW_MS, useAction, useLoad } from "../../lib/hooks.ts";
import { pretty } from "../../lib/json.ts";
import { href, navigate, setParams } from "../../lib/router.ts";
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
import { Outbox, OutboxFigures } from "./outbox.tsx";
import { Log, Timers } from "./records.tsx";

export function FunctionScreen(
  { params: { name = "", bucket, scope, tab = "activity" }, session }: ScreenProps,
) {
  const identity = { name, bucket, scope }, Shown = session.manages ? FunctionPage : WatchedFunctionPage;
  return <Shown key={api.titleOf(identity)} identity={identity} tab={tab} />;
}

interface Props {
  identity: api.Identity;
  tab: string;
}

const showTab = (tab: string) => setParams({ tab }, { replace: true });

/** For a user who may see how it runs, and neither its definition nor the documents that it holds. */
function WatchedFunctionPage({ identity, tab }: Props) {
  const readings = useReadings(), title = api.titleOf(identity), reading = readings.data?.get(title);
  return (
    <Page title={title} parent={["Functions", href("functions")]} status={<State reading={reading} />}>
      <Problem error={reading?.error} />
      <Await loaded={readings}>
        {() =>
          !reading ? <Problem error={`You may watch no function named ${title}`} /> : (
            <>
              <Tabs
                current={tab}
                onChange={showTab}
                tabs={[["activity", "Activity"], ["log", "Log"], ["outbox", "Outbox", reading.sends.waiting]]}
              />
              {tab === "activity" && <Activity reading={reading} />}
              {tab === "log" && <Log identity={identity} />}
              {tab === "outbox" && <OutboxFigures sends={reading.sends} />}
            </>
          )}
      </Await>
    </Page>
  );
}

function FunctionPage({ identity, tab }: Props) {
  const loaded = useLoad(() => api.getFunction(identity), [], SLOW_MS), exporting = useAction();
  const readings = useReadings(), reading = readings.data?.get(api.titleOf(identity));
  const [unsaved, setUnsaved] = useState(false);

  function reload() {
    loaded.reload();
    readings.reload();
  }
  const configure = () =>
    openDialog((close) => <FunctionDialog identity={identity} onClose={close} />).then(reload);
  const debug = () =>
    openDialog((close) => <DebuggerDialog identity={identity} onClose={close} />).then(reload);
  const exportIt = async () => download(`${identity.name}.json`, pretty([await api.getFunction(identity)]));
  const remove = () =>
    confirmThen({
      verb: "Delete Function",
      consequence: "Its code, log and dead letters are deleted for good.",
      name: identity.name,
      action: () => api.deleteFunction(identity).then(() => navigate(href("functions"))),
    });

  const actions = reading && (
    <>
      <Lifecycle reading={reading} unsaved={unsaved} onChange={reload} />
      <Button icon={Settings2} onClick={configure}>Settings</Button>
      <IconButton label="Debug" icon={Bug} disabled={reading.state !== "deployed"} onClick={debug} />
      <IconButton label="Export" icon={Download} onClick={() => exporting.run(exportIt)} />
      <IconButton label="Delete" icon={Trash2} disabled={reading.state !== "undeployed"} onClick={remove} />
    </>
  );
  return (
    <Page
      title={api.titleOf(identity)}
      parent={["Functions", href("functions")]}
      status={<State reading={reading} />}
      actions={actions}
    >
      <Problem error={exporting.error ?? reading?.error} />
      <Await loaded={{ ...loaded, error: loaded.error ?? readings.error }}>
        {(definition) => (
          <>
            <Tabs
              current={tab}
              onChange={showTab}
              tabs={[
                ["activity", "Activity"],
                ["code", unsaved ? "Code •" : "Code"],
                ["log", "Log"],
                ["timers", "Timers", reading?.timers],
                ["outbox", "Outbox", reading?.sends.waiting],
                ["letters", "Dead Letters", reading?.deadLetters],
              ]}
            />
            <div class="stack" hidden={tab !== "activity"}>
              {reading && <Activity reading={reading} wiring={definition.depcfg} />}
            </div>
            <div hidden={tab !== "code"}>
              <Code
                definition={definition}
                shown={tab === "code"}
                running={reading?.state === "deployed"}
                onUnsaved={setUnsaved}
                onSaved={reload}
              />
            </div>
            {tab === "log" && <Log identity={identity} />}
            {tab === "timers" && <Timers identity={identity} />}
            {tab === "outbox" && reading && (
              <>
                <OutboxFigures sends={reading.sends} />
                <Outbox identity={identity} />
              </>
            )}
            {tab === "letters" && <DeadLetters owner={api.lettersOf(identity)} />}
          </>
        )}
      </Await>
    </Page>
  );
}

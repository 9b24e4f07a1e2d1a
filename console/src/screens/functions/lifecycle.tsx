/** A function's live state, and the buttons that change it. */

import { Pause, Play, Square } from "lucide-preact";
import { useMemo, useState } from "preact/hooks";
import * as api from "../../api/functions.ts";
import { count } from "../../lib/format.ts";
import { LIVE_MS, useLoad } from "../../lib/hooks.ts";
import { RateMeter } from "../../lib/rates.ts";
import { Button, SelectField } from "../../ui/controls.tsx";
import { AwaitDialog, type Closable, confirmThen, FormDialog, openDialog } from "../../ui/dialog.tsx";
import { Badge, type Tone } from "../../ui/layout.tsx";

export interface LiveReading extends api.Reading {
  /** Events a second. */
  rate: number;
}

const TONES: Record<string, Tone> = { deployed: "good", paused: "warning", undeployed: "neutral" };

const CONSEQUENCES = {
  Pause: "It stops, and keeps its place and its timers. Changes wait until it resumes.",
  Resume: "It carries on from where it paused.",
  Undeploy: "It stops and forgets its place. Its pending timers are discarded.",
};

export function useReadings() {
  const meter = useMemo(() => new RateMeter(), []);
  async function read(): Promise<Map<string, LiveReading>> {
    const readings = [...await api.readFunctions()];
    return new Map(
      readings.map(([title, each]) => [title, { ...each, rate: meter.read(title, each.events) }]),
    );
  }
  return useLoad(read, [], LIVE_MS);
}

export function State({ reading }: { reading?: api.Reading }) {
  if (!reading) return null;
  const { state, error, debugging, retries } = reading;
  return (
    <span class="badges">
      <Badge tone={error ? "bad" : TONES[state] ?? "busy"}>{state}</Badge>
      {debugging && <Badge tone="warning">waits for the debugger</Badge>}
      {retries > 0 && <Badge tone="warning">{count(retries)} to retry</Badge>}
    </span>
  );
}

export const BoundaryField = (
  props: { value?: api.Boundary; onChange(value: api.Boundary): void; disabled?: boolean },
) => (
  <SelectField<api.Boundary>
    label="Deployment Feed Boundary"
    options={[["everything", "Everything"], ["from_now", "From now"]]}
    {...props}
    value={props.value}
  />
);

interface Props {
  reading: api.Reading;
  /** The editor holds code that a deployment would not include. */
  unsaved?: boolean;
  onChange: () => void;
}

export function Lifecycle({ reading: { identity, state }, unsaved, onChange }: Props) {
  const deploy = () =>
    openDialog((close) => <DeployDialog identity={identity} onClose={close} />).then(onChange);
  const confirm = (verb: keyof typeof CONSEQUENCES) => () =>
    confirmThen({
      verb: `${verb} Function`,
      consequence: `${identity.name}: ${CONSEQUENCES[verb]}`,
      harmless: verb !== "Undeploy",
      action: () => api.takeStep(identity, verb.toLowerCase() as api.Step),
    }).then(onChange);
  const start = { icon: Play, disabled: unsaved, title: unsaved ? "Save the code first" : undefined };
  const isStopped = state === "undeployed" || state === "undeploying";
  // The first button stays the same element in every state, and so keeps the focus.
  return (
    <>
      {isStopped
        ? <Button {...start} disabled={unsaved || state !== "undeployed"} onClick={deploy}>Deploy</Button>
        : state === "paused"
        ? <Button {...start} onClick={confirm("Resume")}>Resume</Button>
        : <Button icon={Pause} disabled={state !== "deployed"} onClick={confirm("Pause")}>Pause</Button>}
      {!isStopped && <Button icon={Square} onClick={confirm("Undeploy")}>Undeploy</Button>}
    </>
  );
}

const DeployDialog = ({ identity, onClose }: { identity: api.Identity } & Closable) => (
  <AwaitDialog loaded={useLoad(() => api.getFunction(identity), [])} onClose={onClose}>
    {(definition) => <DeployForm definition={definition} onClose={onClose} />}
  </AwaitDialog>
);

function DeployForm({ definition, onClose }: { definition: api.Definition } & Closable) {
  const [boundary, setBoundary] = useState(definition.settings.dcp_stream_boundary);
  const identity = api.identityOf(definition);
  async function deploy() {
    await api.saveSettings(identity, { dcp_stream_boundary: boundary });
    await api.takeStep(identity, "deploy");
  }
  return (
    <FormDialog
      title={`Deploy ${identity.name}`}
      submit="Deploy Function"
      onSubmit={deploy}
      onClose={onClose}
    >
      <BoundaryField value={boundary} onChange={setBoundary} />
      <p class="muted">
        {boundary === "from_now"
          ? "It runs on changes from now on, and leaves existing documents alone."
          : "It runs on every existing document, and then on each change."}
      </p>
    </FormDialog>
  );
}

/** A function's live state, and the buttons that change it. */

import { Pause, Play, Square } from "lucide-preact";
import { useMemo, useState } from "preact/hooks";
import * as api from "../../api/functions.ts";
import { LIVE_MS, useLoad } from "../../lib/hooks.ts";
import { RateMeter } from "../../lib/rates.ts";
import { Button, SelectField } from "../../ui/controls.tsx";
import { type Closable, confirmThen, FormDialog, openDialog } from "../../ui/dialog.tsx";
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

export const State = ({ reading }: { reading?: api.Reading }) =>
  reading
    ? <Badge tone={reading.error ? "bad" : TONES[reading.state] ?? "busy"}>{reading.state}</Badge>
    : null;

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
  definition: api.Definition;
  reading?: api.Reading;
  /** The editor holds code that a deployment would not include. */
  unsaved?: boolean;
  onChange: () => void;
}

export function Lifecycle({ definition, reading, unsaved, onChange }: Props) {
  const identity = api.identityOf(definition), state = reading?.state;
  const deploy = () =>
    openDialog((close) => <DeployDialog definition={definition} onClose={close} />).then(onChange);
  const confirm = (verb: keyof typeof CONSEQUENCES) => () =>
    confirmThen({
      verb: `${verb} Function`,
      consequence: `${identity.name}: ${CONSEQUENCES[verb]}`,
      harmless: verb !== "Undeploy",
      action: () => api.takeStep(identity, verb.toLowerCase() as api.Step),
    }).then(onChange);
  const start = { icon: Play, disabled: unsaved, title: unsaved ? "Save the code first" : undefined };
  if (!state || state === "undeploying") return null;
  if (state === "undeployed") return <Button {...start} onClick={deploy}>Deploy</Button>;
  return (
    <>
      {state === "paused"
        ? <Button {...start} onClick={confirm("Resume")}>Resume</Button>
        : <Button icon={Pause} disabled={state !== "deployed"} onClick={confirm("Pause")}>Pause</Button>}
      <Button icon={Square} onClick={confirm("Undeploy")}>Undeploy</Button>
    </>
  );
}

function DeployDialog({ definition, onClose }: { definition: api.Definition } & Closable) {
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

/** Store a changed definition. A function that is running takes it up at once, and keeps its place. */
export const store = (definition: api.Definition, reading?: api.Reading) =>
  reading?.state === "deployed" ? api.deployInPlace(definition) : api.saveFunction(definition);

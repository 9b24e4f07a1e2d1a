/** The form that adds a function, or changes all but its code. */

import * as api from "../../api/functions.ts";
import { type Bucket, firstKeyspace, keyspaceIn, listBuckets } from "../../api/keyspaces.ts";
import { useDraft } from "../../lib/draft.ts";
import { useLoad } from "../../lib/hooks.ts";
import { href, navigate } from "../../lib/router.ts";
import { DraftConflict } from "../../ui/conflict.tsx";
import { CheckField, NumberField, SelectField, TextField } from "../../ui/controls.tsx";
import { AwaitDialog, type Closable, FormDialog } from "../../ui/dialog.tsx";
import { KeyspacePicker } from "../../ui/keyspace_picker.tsx";
import { Bindings } from "./bindings.tsx";
import { BoundaryField } from "./lifecycle.tsx";

const STARTER = `function OnUpdate(doc, meta) {
  log("changed", meta.id);
}

function OnDelete(meta, options) {
  log(options.expired ? "expired" : "deleted", meta.id);
}
`;

const NUMBERS = [
  ["worker_count", "Workers"],
  ["execution_timeout", "Script timeout, in seconds"],
  ["timer_context_size", "Timer context limit, in bytes"],
  ["retry_attempts", "Retries after a failure"],
  ["transient_retry_attempts", "Retries after a passing failure"],
  ["retry_backoff", "First retry after, in seconds"],
  ["send_concurrency", "Sends at once"],
  ["send_retry_seconds", "Retry a send for, in seconds"],
  ["max_depth", "Longest chain of writes"],
] as const;

type Fields = Pick<api.Definition, "appname" | "depcfg" | "settings">;

const open = (identity: api.Identity) => api.openFunction(identity, "appname", "depcfg", "settings");

/** Without an identity, it adds one. */
export function FunctionDialog({ identity, onClose }: { identity?: api.Identity } & Closable) {
  async function load() {
    const [buckets, opened, readings] = await Promise.all([
      listBuckets(),
      identity && open(identity),
      api.readFunctions(),
    ]);
    return { buckets, stored: opened?.value, state: identity && readings.get(api.titleOf(identity))?.state };
  }
  return (
    <AwaitDialog loaded={useLoad(load, [])} onClose={onClose}>
      {(loaded) => <FunctionForm {...loaded} existing={identity} onClose={onClose} />}
    </AwaitDialog>
  );
}

interface Props extends Closable {
  existing?: api.Identity;
  stored?: Fields;
  state?: api.Reading["state"];
  buckets: Bucket[];
}

function FunctionForm({ existing, stored, state, buckets, onClose }: Props) {
  const draft = useDraft(stored, { appname: "", depcfg: api.asSource(firstKeyspace(buckets)), settings: {} });
  const { value: { appname, depcfg, settings }, edit: set } = draft,
    started = !!existing && state !== "undeployed";
  const wire = (changes: Partial<api.Wiring>) => set({ depcfg: { ...depcfg, ...changes } });
  const adjust = (changes: api.Settings) => set({ settings: { ...settings, ...changes } });

  async function save() {
    if (existing) return await draft.save(() => open(existing));
    await api.saveFunction({ ...draft.value, appcode: STARTER }, null);
    navigate(href("functions/detail", { name: appname, tab: "code" }));
  }

  const { metadata_bucket: bucket, metadata_scope: scope, metadata_collection: collection } = depcfg;
  return (
    <FormDialog
      title={existing ? "Function Settings" : "Add Function"}
      wide
      submit={!existing ? "Next: Add Code" : state === "deployed" ? "Save and Redeploy" : "Save"}
      unsaved={draft.unsaved}
      disabled={!!draft.conflict}
      input={draft.value}
      onSubmit={save}
      onClose={onClose}
    >
      <DraftConflict what="function" draft={draft} />
      <div class="row">
        <TextField
          label="Function Name"
          required
          disabled={!!existing}
          value={appname}
          onChange={(appname) => set({ appname })}
        />
        <BoundaryField
          disabled={started}
          value={settings.dcp_stream_boundary}
          onChange={(dcp_stream_boundary) => adjust({ dcp_stream_boundary })}
        />
      </div>
      <KeyspacePicker
        label="Listen To Location"
        wildcards
        disabled={started}
        buckets={buckets}
        value={api.sourceOf(depcfg)}
        onChange={(keyspace) => wire(api.asSource(keyspace))}
      />
      <KeyspacePicker
        label="Eventing Storage"
        optional
        disabled={started}
        buckets={buckets}
        value={keyspaceIn({ bucket, scope, collection })}
        onChange={({ bucket, scope, collection }) =>
          wire({ metadata_bucket: bucket, metadata_scope: scope, metadata_collection: collection })}
      />
      <TextField
        label="Description"
        value={settings.description}
        onChange={(description) => adjust({ description })}
      />
      <details>
        <summary>Settings</summary>
        <div class="grid">
          <SelectField<"javascript" | "typescript">
            label="Language"
            options={[["javascript", "JavaScript"], ["typescript", "TypeScript"]]}
            value={settings.language}
            onChange={(language) => adjust({ language })}
          />
          <SelectField<string>
            label="Language compatibility"
            options={["7.2.0", "6.6.2", "6.5.0", "6.0.0"]}
            value={settings.language_compatibility}
            onChange={(language_compatibility) => adjust({ language_compatibility })}
          />
          <SelectField<"every" | "latest">
            label="Delivery"
            options={[["every", "Every change"], ["latest", "Only the latest version"]]}
            value={settings.delivery}
            onChange={(delivery) => adjust({ delivery })}
          />
          {NUMBERS.map(([name, label]) => (
            <NumberField
              key={`${name} ${draft.generation}`}
              label={label}
              step="any"
              placeholder="Default"
              value={settings[name]}
              onChange={(value) => adjust({ [name]: value })}
            />
          ))}
          <CheckField
            label="Allow cycles"
            value={settings.allow_recursion}
            onChange={(allow_recursion) => adjust({ allow_recursion })}
          />
        </div>
      </details>
      <Bindings buckets={buckets} wiring={depcfg} onChange={wire} />
    </FormDialog>
  );
}

/** The form that adds a function, or changes all but its code. */

import * as api from "../../api/functions.ts";
import { type Bucket, firstKeyspace, keyspaceIn, listBuckets } from "../../api/keyspaces.ts";
import { useFields, useLoad } from "../../lib/hooks.ts";
import { href, navigate } from "../../lib/router.ts";
import { NumberField, SelectField, TextField } from "../../ui/controls.tsx";
import { type Closable, Dialog, FormDialog } from "../../ui/dialog.tsx";
import { KeyspacePicker } from "../../ui/keyspace_picker.tsx";
import { Problem } from "../../ui/layout.tsx";
import { Bindings } from "./bindings.tsx";
import { BoundaryField, store } from "./lifecycle.tsx";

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
  ["retry_backoff", "First retry after, in seconds"],
] as const;

interface Props extends Closable {
  existing?: api.Definition;
  reading?: api.Reading;
}

export function FunctionDialog(props: Props) {
  const { data, error } = useLoad(listBuckets, []);
  if (error) {
    return (
      <Dialog title="Function" onClose={props.onClose}>
        <Problem error={error} />
      </Dialog>
    );
  }
  return data ? <FunctionForm {...props} buckets={data} /> : null;
}

function FunctionForm({ existing, reading, buckets, onClose }: Props & { buckets: Bucket[] }) {
  const [{ appname }, set] = useFields({ appname: existing?.appname ?? "" });
  const [depcfg, wire] = useFields<api.Wiring>(existing?.depcfg ?? api.asSource(firstKeyspace(buckets)));
  const [settings, adjust] = useFields<api.Settings>(existing?.settings ?? {});
  const started = !!existing && reading?.state !== "undeployed";

  async function save() {
    if (existing) {
      return await store({ ...await api.getFunction(api.identityOf(existing)), depcfg, settings }, reading);
    }
    if ((await api.readFunctions()).has(appname)) {
      throw new Error(`A function named ${appname} already exists`);
    }
    await api.saveFunction({ appname, appcode: STARTER, depcfg, settings });
    navigate(href("functions/detail", { name: appname, tab: "code" }));
  }

  const { metadata_bucket: bucket, metadata_scope: scope, metadata_collection: collection } = depcfg;
  return (
    <FormDialog
      title={existing ? "Function Settings" : "Add Function"}
      wide
      submit={!existing ? "Next: Add Code" : reading?.state === "deployed" ? "Save and Redeploy" : "Save"}
      onSubmit={save}
      onClose={onClose}
    >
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
          {NUMBERS.map(([name, label]) => (
            <NumberField
              key={name}
              label={label}
              step="any"
              placeholder="Default"
              value={settings[name]}
              onChange={(value) => adjust({ [name]: value })}
            />
          ))}
        </div>
      </details>
      <Bindings buckets={buckets} wiring={depcfg} onChange={wire} />
    </FormDialog>
  );
}

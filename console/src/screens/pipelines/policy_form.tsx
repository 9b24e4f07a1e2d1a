/** The form that adds or changes an enrich policy. */

import * as api from "../../api/ingest.ts";
import { keyspacesOf, listBuckets, nameOf } from "../../api/keyspaces.ts";
import { useDraft } from "../../lib/draft.ts";
import { splitList } from "../../lib/format.ts";
import { useLoad } from "../../lib/hooks.ts";
import { parseInput } from "../../lib/json.ts";
import type { Opened } from "../../lib/merge.ts";
import { DraftConflict } from "../../ui/conflict.tsx";
import { CheckField, SelectField, TextField } from "../../ui/controls.tsx";
import { AwaitDialog, type Closable, FormDialog } from "../../ui/dialog.tsx";
import { toast } from "../../ui/toast.ts";

export const listed = (names: string | string[]) => [names].flat().join(", ");

const fieldsOf = ({ name, kind, indices, match_field, enrich_fields, query, live = false }: api.Policy) => ({
  name,
  kind,
  source: listed(indices),
  match: listed(match_field),
  added: listed(enrich_fields),
  filter: JSON.stringify(query) ?? "",
  live,
});

type Fields = ReturnType<typeof fieldsOf>;

const policyOf = ({ name, kind, source, match, added, filter, live }: Fields): api.Policy => ({
  name,
  kind,
  live,
  indices: splitList(source),
  match_field: splitList(match),
  enrich_fields: splitList(added),
  query: filter.trim() ? parseInput(filter, "The filter") : undefined,
});

const BLANK = fieldsOf({ name: "", kind: "match", indices: [], match_field: [], enrich_fields: [] });

async function open(name: string): Promise<Opened<Fields>> {
  const { value, write } = await api.openPolicy(name);
  return { value: value && fieldsOf(value), write: (fields) => write(policyOf(fields)) };
}

export function PolicyDialog({ name, onClose }: { name?: string } & Closable) {
  const loaded = useLoad(async () => ({ stored: name ? (await open(name)).value : undefined }), []);
  return (
    <AwaitDialog loaded={loaded} onClose={onClose}>
      {({ stored }) => <PolicyForm stored={stored} onClose={onClose} />}
    </AwaitDialog>
  );
}

function PolicyForm({ stored, onClose }: { stored?: Fields } & Closable) {
  const draft = useDraft(stored, BLANK), { value: fields, edit } = draft;
  const sources = keyspacesOf(useLoad(listBuckets, []).data ?? []).map(nameOf);
  const text = (name: "name" | "source" | "match" | "added" | "filter") => ({
    value: fields[name],
    onChange: (value: string) => edit({ [name]: value }),
  });
  async function save() {
    if (!stored) await api.putPolicy(policyOf(fields), null);
    else if (!await draft.save(() => open(stored.name))) return false;
    const isBuilt = (await api.policyStatuses()).get(fields.name)?.state !== "not_executed";
    toast(
      isBuilt ? "Saved the policy and built its table" : "Saved the policy. Execute it to build its table.",
    );
  }
  return (
    <FormDialog
      title={stored ? "Edit Policy" : "Add Policy"}
      submit="Save"
      unsaved={draft.unsaved}
      disabled={!!draft.conflict}
      onSubmit={save}
      onClose={onClose}
    >
      <DraftConflict what="policy" draft={draft} />
      <TextField label="Name" required disabled={!!stored} {...text("name")} />
      <SelectField
        label="Type"
        options={[["match", "Match a value"], ["range", "Match a range"], ["geo_match", "Match a shape"]]}
        value={fields.kind}
        onChange={(kind) => edit({ kind })}
      />
      <TextField
        label="Source"
        hint="The collections that hold the reference data."
        required
        suggestions={sources}
        {...text("source")}
      />
      <TextField label="Match field" required {...text("match")} />
      <TextField label="Fields to add" hint="Separate them with commas." required {...text("added")} />
      <TextField
        label="Filter"
        class="mono"
        placeholder='Optional: {"term": {"active": true}}'
        {...text("filter")}
      />
      <CheckField
        label="Live: follow changes to the source"
        value={fields.live}
        onChange={(live) => edit({ live })}
      />
    </FormDialog>
  );
}

/** Choosing a bucket, a scope and a collection. */

import { ANY, type Bucket, DEFAULT, type Keyspace } from "../api/keyspaces.ts";
import { type Choices, SelectField } from "./controls.tsx";

interface Props {
  label: string;
  buckets: Bucket[];
  value: Keyspace;
  onChange: (keyspace: Keyspace) => void;
  /** Offer * for every scope or collection. */
  wildcards?: boolean;
  optional?: boolean;
  disabled?: boolean;
}

export function KeyspacePicker({ label, buckets, value, onChange, wildcards, optional, disabled }: Props) {
  const scopesIn = (bucket: string) => buckets.find(({ name }) => name === bucket)?.scopes ?? [];
  const collectionsIn = (bucket: string, scope: string) =>
    scopesIn(bucket).find(({ name }) => name === scope)?.collections ?? [];
  const names = (items: { name: string }[]) => [...items.map(({ name }) => name), ...wildcards ? [ANY] : []];

  function choose(bucket: string, scope = DEFAULT, collection = names(collectionsIn(bucket, scope))[0]) {
    onChange({ bucket, scope, collection: collection ?? DEFAULT });
  }

  const { bucket, scope } = value;
  const blank: Choices<string> = optional ? [["", "None"]] : bucket ? [] : [["", "Choose…"]];
  const select = (part: keyof Keyspace, options: Choices<string>, onChange: (name: string) => void) => (
    <SelectField
      bare
      label={`${label} ${part}`}
      value={value[part]}
      options={options}
      disabled={part !== "bucket" && !bucket}
      onChange={onChange}
    />
  );
  return (
    <fieldset class="keyspace" disabled={disabled}>
      <legend>
        {label} <small>bucket.scope.collection</small>
      </legend>
      {select("bucket", [...blank, ...buckets.map(({ name }) => name)], choose)}
      {select("scope", names(scopesIn(bucket)), (name) => choose(bucket, name))}
      {select("collection", names(collectionsIn(bucket, scope)), (name) => choose(bucket, scope, name))}
    </fieldset>
  );
}

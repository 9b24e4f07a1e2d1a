/** The names by which a function's code reaches collections, web addresses and constants. */

import { Plus } from "lucide-preact";
import * as api from "../../api/functions.ts";
import type { Bucket } from "../../api/keyspaces.ts";
import { Button, CheckField, SelectField, TextField } from "../../ui/controls.tsx";
import { KeyspacePicker } from "../../ui/keyspace_picker.tsx";
import { Repeated, type Setter } from "../../ui/repeated.tsx";

interface Props {
  buckets: Bucket[];
  wiring: api.Wiring;
  onChange: Setter<api.Wiring>;
}

export function Bindings({ buckets: catalog, wiring, onChange }: Props) {
  const { buckets = [], curl = [], constants = [] } = wiring;
  const newBucket: api.BucketBinding = { alias: "", access: "r", ...api.asTarget(api.sourceOf(wiring)) };
  const newUrl: api.UrlBinding = {
    value: "",
    hostname: "",
    auth_type: "no-auth",
    validate_ssl_certificate: true,
  };
  return (
    <>
      <h3>
        Bindings <small>are all that the code can reach</small>
      </h3>
      <Repeated kind="Bucket alias" rows={buckets} onChange={(buckets) => onChange({ buckets })}>
        {(binding, set) => (
          <>
            <TextField
              label="Alias name"
              required
              value={binding.alias}
              onChange={(alias) => set({ alias })}
            />
            <KeyspacePicker
              label="Keyspace"
              wildcards
              buckets={catalog}
              value={api.targetOf(binding)}
              onChange={(keyspace) => set(api.asTarget(keyspace))}
            />
            <SelectField
              label="Access"
              options={[["r", "Read only"], ["rw", "Read and write"]]}
              value={binding.access}
              onChange={(access) => set({ access })}
            />
          </>
        )}
      </Repeated>
      <Repeated kind="URL alias" rows={curl} onChange={(curl) => onChange({ curl })}>{urlFields}</Repeated>
      <Repeated kind="Constant" rows={constants} onChange={(constants) => onChange({ constants })}>
        {({ value, literal }, set) => (
          <>
            <TextField label="Constant name" required value={value} onChange={(value) => set({ value })} />
            <TextField
              label="Value, in JavaScript"
              required
              placeholder='100 or "text"'
              value={literal}
              onChange={(literal) => set({ literal })}
            />
          </>
        )}
      </Repeated>
      <div class="actions">
        <Button icon={Plus} onClick={() => onChange({ buckets: [...buckets, newBucket] })}>
          Bucket Alias
        </Button>
        <Button icon={Plus} onClick={() => onChange({ curl: [...curl, newUrl] })}>URL Alias</Button>
        <Button
          icon={Plus}
          onClick={() => onChange({ constants: [...constants, { value: "", literal: "" }] })}
        >
          Constant
        </Button>
      </div>
    </>
  );
}

function urlFields(binding: api.UrlBinding, set: Setter<api.UrlBinding>) {
  const text = (name: "value" | "hostname" | "username" | "password" | "bearer_key") => ({
    required: true,
    value: binding[name],
    onChange: (value: string) => set({ [name]: value }),
  });
  const secret = { type: "password", autocomplete: "new-password" };
  return (
    <>
      <TextField label="Alias name" {...text("value")} />
      <TextField label="URL" placeholder="https://" {...text("hostname")} />
      <SelectField
        label="Login"
        options={[["no-auth", "None"], ["basic", "Basic"], ["bearer", "Bearer token"], ["digest", "Digest"]]}
        value={binding.auth_type}
        onChange={(auth_type) => set({ auth_type })}
      />
      {binding.auth_type === "bearer" && <TextField label="Token" {...secret} {...text("bearer_key")} />}
      {["basic", "digest"].includes(binding.auth_type) && (
        <>
          <TextField label="User name" {...text("username")} />
          <TextField label="Password" {...secret} {...text("password")} />
        </>
      )}
      <TextField
        label="Signing secret"
        placeholder="Optional: whsec_…"
        {...secret}
        value={binding.signing_secret}
        onChange={(text) => set({ signing_secret: text || undefined })}
      />
      <CheckField
        label="Cookies"
        value={binding.allow_cookies}
        onChange={(allow_cookies) => set({ allow_cookies })}
      />
      <CheckField
        label="Check certificate"
        value={binding.validate_ssl_certificate}
        onChange={(validate_ssl_certificate) => set({ validate_ssl_certificate })}
      />
    </>
  );
}

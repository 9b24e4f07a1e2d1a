/** One view: its map and reduce functions, and its results. */

import { completeFromList } from "@codemirror/autocomplete";
import { listDocuments } from "../../api/documents.ts";
import { ApiError } from "../../api/http.ts";
import { keyspaceIn, nameOf } from "../../api/keyspaces.ts";
import * as api from "../../api/views.ts";
import { useDraft } from "../../lib/draft.ts";
import { LIVE_MS, useAction, useLoad, useOutcome } from "../../lib/hooks.ts";
import { indent } from "../../lib/json.ts";
import type { Opened } from "../../lib/merge.ts";
import { href, useUnsavedWork } from "../../lib/router.ts";
import { useShortcut } from "../../lib/shortcuts.ts";
import type { ScreenProps } from "../props.ts";
import { DraftConflict } from "../../ui/conflict.tsx";
import { Button } from "../../ui/controls.tsx";
import { Editor } from "../../ui/editor.tsx";
import { Await, Card, Page, Problem } from "../../ui/layout.tsx";
import { toast } from "../../ui/toast.ts";
import { CopyButton } from "./copy.tsx";
import { Failed, type Place, Results } from "./results.tsx";
import { BuildState } from "./views.tsx";

const REDUCERS = ["_count", "_sum", "_stats"];
const BUILT_INS = completeFromList(["emit", "dateToArray", "decodeBase64", "sum", "log"]);

/** In the editors, no reduce function is an empty one. */
type Code = Required<api.View>;

const viewOf = ({ map, reduce }: Code): api.View => ({ map, reduce: reduce.trim() ? reduce : undefined });

async function open({ keyspace, design, name }: Place): Promise<Opened<Code>> {
  const { value, write } = await api.openView(keyspace, design, name);
  return {
    value: value && { map: value.map, reduce: value.reduce ?? "" },
    write: (code) => write({ ...value, ...viewOf(code) }),
  };
}

export function ViewScreen({ params, session }: ScreenProps) {
  const { design = "", view: name = "" } = params, place = { keyspace: keyspaceIn(params), design, name };
  async function load() {
    const { value } = await open(place);
    if (!value) throw new Error(`${nameOf(place.keyspace)} has no view ${design}/${name}`);
    return value;
  }
  const loaded = useLoad(load, [JSON.stringify(place)]);
  return loaded.data
    ? <ViewPage place={place} stored={loaded.data} manages={session.manages} />
    : (
      <Page title={name} parent={["Views", href("views")]}>
        <Await loaded={loaded}>{() => null}</Await>
      </Page>
    );
}

function ViewPage({ place, stored, manages }: { place: Place; stored: Code; manages: boolean }) {
  const { keyspace, design, name } = place, editable = manages && api.isDevelopment(design);
  const draft = useDraft(stored), { value: { map, reduce }, unsaved, edit } = draft;
  const status = useLoad(() => api.statusOf(keyspace, design), [], LIVE_MS).data?.get(name);
  const sample = useLoad(() => listDocuments(keyspace, { limit: 1 }), []).data?.[0];
  const saving = useAction(draft.value), [refusal, setRefusal] = useOutcome<Error>(draft.value);
  useUnsavedWork(unsaved);

  const save = () => saving.run(async () => await draft.save(() => open(place)) && toast("Saved the view"));
  useShortcut("s", editable && save);
  const editor = (part: "map" | "reduce") => ({
    language: "javascript" as const,
    complete: BUILT_INS,
    mistake: [saving.error, refusal].find((error) =>
      error instanceof ApiError && error.body.function === part
    ),
    onChange: editable ? (code: string) => edit({ [part]: code }) : undefined,
  });

  const actions = manages && (
    <>
      <CopyButton keyspace={keyspace} design={design} disabled={unsaved} />
      {editable && (
        <Button kind="primary" disabled={saving.busy || !!draft.conflict} onClick={save}>Save</Button>
      )}
    </>
  );
  const reducers = editable &&
    REDUCERS.map((reduce) => (
      <Button key={reduce} kind="quiet" onClick={() => edit({ reduce })}>{reduce}</Button>
    ));
  return (
    <Page
      title={`${design}/${name}`}
      parent={[
        "Views",
        href("views", { stage: api.isDevelopment(design) ? "development" : "published" }),
      ]}
      status={<BuildState status={status} />}
      actions={actions}
    >
      <Problem error={saving.error ?? status?.error} />
      <DraftConflict what="view" draft={draft} />
      {status && <Failed failures={status.failures} />}
      <div class="split">
        <Card
          title={
            <>
              Map <small>runs on each document in {nameOf(keyspace)}</small>
            </>
          }
        >
          <Editor label="Map" value={map} {...editor("map")} />
        </Card>
        <Card
          title={
            <>
              Reduce <small>optional</small>
            </>
          }
          actions={reducers}
        >
          <Editor
            label="Reduce"
            value={reduce}
            hint="function (keys, values, rereduce) { … }"
            {...editor("reduce")}
          />
        </Card>
      </div>
      {sample?.json && (
        <details>
          <summary>
            Sample document <small>{sample.id}</small>
          </summary>
          <Editor label="Sample document" language="json" value={indent(sample.json)} />
        </details>
      )}
      <Results place={place} view={viewOf(draft.value)} unsaved={unsaved} onRefusal={setRefusal} />
    </Page>
  );
}

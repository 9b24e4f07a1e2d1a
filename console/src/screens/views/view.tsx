/** One view: its map and reduce functions, and its results. */

import { completeFromList } from "@codemirror/autocomplete";
import { listDocuments } from "../../api/documents.ts";
import { ApiError } from "../../api/http.ts";
import { keyspaceIn, nameOf } from "../../api/keyspaces.ts";
import * as api from "../../api/views.ts";
import { LIVE_MS, useAction, useFields, useLoad } from "../../lib/hooks.ts";
import { indent } from "../../lib/json.ts";
import { href, useUnsavedWork } from "../../lib/router.ts";
import type { ScreenProps } from "../props.ts";
import { Button } from "../../ui/controls.tsx";
import { Editor } from "../../ui/editor.tsx";
import { Await, Card, Page, Problem } from "../../ui/layout.tsx";
import { toast } from "../../ui/toast.ts";
import { Failed, Results } from "./results.tsx";
import { BuildState, CopyButton } from "./views.tsx";

const REDUCERS = ["_count", "_sum", "_stats"];
const BUILT_INS = completeFromList(["emit", "dateToArray", "decodeBase64", "sum", "log"]);

export function ViewScreen({ params, session }: ScreenProps) {
  const keyspace = keyspaceIn(params), { design = "", view = "" } = params;
  async function load() {
    const found = await api.findDesign(keyspace, design);
    if (!found?.json.views?.[view]) throw new Error(`${nameOf(keyspace)} has no view ${design}/${view}`);
    return found;
  }
  const loaded = useLoad(load, [nameOf(keyspace), design, view]);
  return loaded.data
    ? <ViewPage design={loaded.data} name={view} manages={session.manages} reload={loaded.reload} />
    : (
      <Page title={view} parent={["Views", href("views")]}>
        <Await loaded={loaded}>{() => null}</Await>
      </Page>
    );
}

function ViewPage(
  { design, name, manages, reload }: { design: api.Design; name: string; manages: boolean; reload(): void },
) {
  const saved = design.json.views![name], editable = manages && api.isDevelopment(design.name);
  const [{ map, reduce }, edit] = useFields({ map: saved.map, reduce: saved.reduce ?? "" });
  const view = { map, reduce: reduce.trim() || undefined };
  const unsaved = map !== saved.map || view.reduce !== (saved.reduce?.trim() || undefined);
  const status = useLoad(() => api.statusOf(design), [], LIVE_MS).data?.[name];
  const sample = useLoad(() => listDocuments(design, { limit: 1 }), []).data?.[0];
  const saving = useAction(), showing = useAction();
  useUnsavedWork(unsaved);

  const save = () =>
    saving.run(async () => {
      await api.putView(design, design.name, name, view);
      toast("Saved the view");
      reload();
    });
  const editor = (part: "map" | "reduce") => ({
    language: "javascript" as const,
    complete: BUILT_INS,
    mistake: [saving.error, showing.error].find((error) =>
      error instanceof ApiError && error.body.function === part
    ),
    onChange: editable ? (code: string) => edit({ [part]: code }) : undefined,
    onSave: editable ? save : undefined,
  });

  const actions = manages && (
    <>
      <CopyButton design={design} disabled={unsaved} />
      {editable && <Button kind="primary" disabled={saving.busy} onClick={save}>Save</Button>}
    </>
  );
  const reducers = editable &&
    REDUCERS.map((reduce) => (
      <Button key={reduce} kind="quiet" onClick={() => edit({ reduce })}>{reduce}</Button>
    ));
  return (
    <Page
      title={`${design.name}/${name}`}
      parent={[
        "Views",
        href("views", { stage: api.isDevelopment(design.name) ? "development" : "published" }),
      ]}
      status={<BuildState status={status} />}
      actions={actions}
    >
      <Problem error={saving.error ?? status?.error} />
      {status && <Failed failures={status.failures} />}
      <div class="split">
        <Card
          title={
            <>
              Map <small>runs on each document in {nameOf(design)}</small>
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
      <Results design={design} name={name} view={view} unsaved={unsaved} action={showing} />
    </Page>
  );
}

/** The list of functions. */

import { Download, Plus, Upload, Zap } from "lucide-preact";
import * as api from "../../api/functions.ts";
import { nameOf } from "../../api/keyspaces.ts";
import { download } from "../../lib/download.ts";
import { count, rate } from "../../lib/format.ts";
import { SLOW_MS, useAction, useLoad } from "../../lib/hooks.ts";
import { parseInput, pretty } from "../../lib/json.ts";
import { href } from "../../lib/router.ts";
import { Button, FileButton } from "../../ui/controls.tsx";
import { confirmThen, openDialog } from "../../ui/dialog.tsx";
import { Await, Badge, Card, Empty, Page, Problem } from "../../ui/layout.tsx";
import { Table } from "../../ui/table.tsx";
import { toast } from "../../ui/toast.ts";
import { FunctionDialog } from "./form.tsx";
import { Lifecycle, State, useReadings } from "./lifecycle.tsx";

export function FunctionsScreen() {
  const functions = useLoad(api.listFunctions, [], SLOW_MS), readings = useReadings(), action = useAction();
  const title = (definition: api.Definition) => api.titleOf(api.identityOf(definition));
  const reading = (definition: api.Definition) => readings.data?.get(title(definition));
  function reload() {
    functions.reload();
    readings.reload();
  }

  /** Functions arrive undeployed, so that a file never starts code by itself. */
  async function importFile(file: File) {
    const parsed = [parseInput(await file.text(), file.name)].flat() as api.Definition[];
    const taken = parsed.filter((each) => each && reading(each)).map(title);
    async function store() {
      const results = await api.importFunctions(parsed.map(api.withoutState)).finally(reload);
      const refusals = results.filter(({ code }) => code).map(({ info }) => info);
      if (refusals.length) throw new Error(refusals.join("\n"));
      toast(`Imported ${file.name}`);
    }
    const consequence = `The file replaces the code and settings of ${taken.join(", ")}.`;
    await (taken.length ? confirmThen({ verb: "Replace Functions", consequence, action: store }) : store());
  }

  const actions = (
    <>
      <FileButton icon={Upload} onFile={(file) => action.run(() => importFile(file))}>Import</FileButton>
      <Button
        icon={Download}
        disabled={!functions.data?.length}
        onClick={() => download("functions.json", pretty(functions.data))}
      >
        Export
      </Button>
      <Button
        kind="primary"
        icon={Plus}
        onClick={() => openDialog((close) => <FunctionDialog onClose={close} />)}
      >
        Add Function
      </Button>
    </>
  );
  const link = (definition: api.Definition) => (
    <>
      <a href={href("functions/detail", api.identityOf(definition))}>{title(definition)}</a>
      <small>{reading(definition)?.error ?? definition.settings.description}</small>
    </>
  );
  function deadLetters(definition: api.Definition) {
    const total = reading(definition)?.deadLetters;
    return total ? <Badge tone="bad">{count(total)}</Badge> : count(total);
  }
  return (
    <Page title="Functions" actions={actions}>
      <Problem error={action.error} />
      <Await loaded={functions}>
        {(rows) => (
          <Card>
            <Table
              rows={rows}
              rowKey={title}
              empty={
                <Empty icon={Zap} title="No functions yet">
                  A function is JavaScript that runs whenever a document changes. Add one, or import a file
                  that was exported from here or from Couchbase Eventing.
                </Empty>
              }
              columns={[
                ["Name", link, "wide"],
                ["Listens to", ({ depcfg }) => nameOf(api.sourceOf(depcfg))],
                ["State", (each) => <State reading={reading(each)} />],
                ["Events", (each) => rate(reading(each)?.rate), "number"],
                ["Backlog", (each) => count(reading(each)?.backlog), "number"],
                ["Dead letters", deadLetters, "number"],
                [
                  "Actions",
                  (each) => <Lifecycle definition={each} reading={reading(each)} onChange={reload} />,
                  "buttons",
                ],
              ]}
            />
          </Card>
        )}
      </Await>
    </Page>
  );
}

/** The list of functions. */

import { Download, Plus, Upload, Zap } from "lucide-preact";
import * as api from "../../api/functions.ts";
import { nameOf } from "../../api/keyspaces.ts";
import { download } from "../../lib/download.ts";
import { count, rate } from "../../lib/format.ts";
import { SLOW_MS, useAction, useLoad } from "../../lib/hooks.ts";
import { pretty } from "../../lib/json.ts";
import { href } from "../../lib/router.ts";
import type { ScreenProps } from "../props.ts";
import { Button, FileButton } from "../../ui/controls.tsx";
import { openDialog } from "../../ui/dialog.tsx";
import { Await, Card, Empty, Failures, Page, Problem } from "../../ui/layout.tsx";
import { Table } from "../../ui/table.tsx";
import { FunctionDialog } from "./form.tsx";
import { Lifecycle, type LiveReading, State, useReadings } from "./lifecycle.tsx";
import { importFile } from "./transfer.ts";

export function FunctionsScreen({ session: { manages } }: ScreenProps) {
  const readings = useReadings(), action = useAction();
  const definitions = useLoad(async () => manages ? await api.listFunctions() : [], [], SLOW_MS).data ?? [];
  const descriptions = new Map(
    definitions.map((each) => [api.titleOf(api.identityOf(each)), each.settings.description]),
  );
  const exportAll = async () => download("functions.json", pretty(await api.listFunctions()));

  const actions = manages && (
    <>
      <FileButton
        icon={Upload}
        onFile={(file) => action.run(() => importFile(file).finally(readings.reload))}
      >
        Import
      </FileButton>
      <Button icon={Download} disabled={!readings.data?.size} onClick={() => action.run(exportAll)}>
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
  const title = ({ identity }: LiveReading) => api.titleOf(identity);
  const link = (reading: LiveReading) => (
    <>
      <a href={href("functions/detail", reading.identity)}>{title(reading)}</a>
      <small>{reading.error ?? descriptions.get(title(reading))}</small>
    </>
  );
  return (
    <Page title="Functions" actions={actions}>
      <Problem error={action.error} />
      <Await loaded={readings}>
        {(all) => (
          <Card>
            <Table
              rows={[...all.values()]}
              rowKey={title}
              empty={
                <Empty icon={Zap} title="No functions yet">
                  A function is JavaScript that runs whenever a document changes.
                  {manages &&
                    " Add one, or import a file that was exported from here or from Couchbase Eventing."}
                </Empty>
              }
              columns={[
                ["Name", link, "wide"],
                ["Listens to", ({ source }) => nameOf(source)],
                ["State", (each) => <State reading={each} />],
                ["Events", (each) => rate(each.rate), "number"],
                ["Backlog", ({ backlog }) => count(backlog), "number"],
                ["Dead letters", ({ deadLetters }) => <Failures count={deadLetters} />, "number"],
                [
                  "Actions",
                  (each) => manages && <Lifecycle reading={each} onChange={readings.reload} />,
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

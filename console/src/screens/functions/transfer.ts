/** Importing functions from a file. */

import * as api from "../../api/functions.ts";
import { parseInput } from "../../lib/json.ts";
import { confirmThen } from "../../ui/dialog.tsx";
import { toast } from "../../ui/toast.ts";

/** A new function arrives undeployed, so that a file never starts code unasked. Others keep their state. */
export async function importFile(file: File) {
  const parsed = [parseInput(await file.text(), file.name)].flat() as api.Definition[];
  const readings = await api.readFunctions();
  const title = (definition: api.Definition) => api.titleOf(api.identityOf(definition));
  const taken = parsed.filter((each) => each && readings.has(title(each)));
  const running = taken.filter((each) =>
    ["deployed", "deploying"].includes(readings.get(title(each))!.state)
  );

  async function store() {
    const results = await api.importFunctions(
      parsed.filter((each) => !running.includes(each)).map(api.withoutState),
    );
    const refusals = results.filter(({ code }) => code).map(({ info }) => info);
    for (const each of running) {
      await api.deployInPlace(api.withoutState(each)).catch(({ message }) =>
        refusals.push(`${title(each)}: ${message}`)
      );
    }
    if (refusals.length) throw new Error(refusals.join("\n"));
    toast(`Imported ${file.name}`);
  }
  if (!taken.length) return await store();
  const redeployed = running.length
    ? ` The new version of ${running.map(title).join(", ")} runs at once.`
    : "";
  const consequence = `The file replaces the code and settings of ${
    taken.map(title).join(", ")
  }.${redeployed}`;
  await confirmThen({ verb: "Replace Functions", consequence, action: store });
}

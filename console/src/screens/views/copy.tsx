/** Publishing a development design document, or copying a published one back. */

import type { Keyspace } from "../../api/keyspaces.ts";
import * as api from "../../api/views.ts";
import { useLoad } from "../../lib/hooks.ts";
import { member } from "../../lib/json.ts";
import { Outdated, same } from "../../lib/merge.ts";
import { href, navigate } from "../../lib/router.ts";
import { Button } from "../../ui/controls.tsx";
import { AwaitDialog, type Closable, FormDialog, openDialog } from "../../ui/dialog.tsx";
import { Badge, type Tone } from "../../ui/layout.tsx";

interface Props {
  keyspace: Keyspace;
  design: string;
}

const TONES: Record<string, Tone> = { added: "good", changed: "busy", removed: "bad", unchanged: "neutral" };

const copyOf = (design: string) =>
  api.isDevelopment(design)
    ? { verb: "Publish", target: design.slice(api.DEVELOPMENT.length), stage: "published" }
    : { verb: "Copy to Development", target: api.DEVELOPMENT + design, stage: "development" };

export function CopyButton(
  { disabled, onDone, ...props }: Props & { disabled?: boolean; onDone?: () => void },
) {
  const open = () => openDialog((close) => <CopyDialog {...props} onClose={close} />).then(onDone);
  return <Button disabled={disabled} onClick={open}>{copyOf(props.design).verb}</Button>;
}

function CopyDialog({ keyspace, design, onClose }: Props & Closable) {
  const { verb, target, stage } = copyOf(design);
  async function read() {
    const [{ value: from }, to] = await Promise.all(
      [design, target].map((name) => api.openDesign(keyspace, name)),
    );
    if (!from) throw new Error(`${design} has been deleted`);
    return { from, to };
  }
  const loaded = useLoad(read, []);

  async function copy({ from, to }: Awaited<ReturnType<typeof read>>) {
    try {
      if (!same(from, (await api.openDesign(keyspace, design)).value)) throw new Outdated();
      await to.write(from);
    } catch (error) {
      if (!(error instanceof Outdated)) throw error;
      loaded.reload();
      throw new Error(
        "Someone else has just changed these views, so nothing was done. Check the list again.",
      );
    }
    navigate(href("views", { stage }));
  }
  return (
    <AwaitDialog loaded={loaded} onClose={onClose}>
      {(both) => (
        <FormDialog title={verb} submit={verb} onSubmit={() => copy(both)} onClose={onClose}>
          <p>The views of {design} become those of {target}.</p>
          <Fates before={both.to.value?.views} after={both.from.views} />
        </FormDialog>
      )}
    </AwaitDialog>
  );
}

function Fates({ before, after }: Record<"before" | "after", api.Design["json"]["views"]>) {
  function fateOf(view: string) {
    const [old, now] = [member(before, view), member(after, view)];
    if (!old || !now) return old ? "removed" : "added";
    return same(old, now) ? "unchanged" : "changed";
  }
  return (
    <ul class="items" aria-label="Views">
      {Object.keys({ ...before, ...after }).map((view) => (
        <li key={view}>
          <Badge tone={TONES[fateOf(view)]}>{fateOf(view)}</Badge> {view}
        </li>
      ))}
    </ul>
  );
}

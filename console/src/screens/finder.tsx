/** Ctrl-K: go to any screen, collection, function or view by typing part of its name. */

import { useState } from "preact/hooks";
import { readFunctions, type Reading } from "../api/functions.ts";
import { listPipelines } from "../api/ingest.ts";
import { keyspacesOf, listBuckets, nameOf } from "../api/keyspaces.ts";
import { may, type Session } from "../api/session.ts";
import { listDesigns } from "../api/views.ts";
import { useLoad } from "../lib/hooks.ts";
import { href, mayDiscard, navigate } from "../lib/router.ts";
import { Form, TextField } from "../ui/controls.tsx";
import { type Closable, Dialog, openDialog } from "../ui/dialog.tsx";
import { Problem } from "../ui/layout.tsx";
import { viewAddress } from "./views/views.tsx";

type Target = [text: string, kind: string, address: string];
type Menu = [group: string, entries: { path: string; title: string }[]][];

const MOST_SHOWN = 9;

export function openFinder(menu: Menu, session: Session) {
  const screens = menu.flatMap(([, all]) =>
    all.map(({ path, title }): Target => [title, "Screen", href(path)])
  );
  openDialog((close) => <Finder screens={screens} session={session} onClose={close} />);
}

async function definedTargets(session: Session): Promise<Target[]> {
  const [buckets, designs, functions, pipelines] = await Promise.all([
    listBuckets(),
    listDesigns(),
    may(session, "watch") ? readFunctions() : new Map<string, Reading>(),
    session.manages ? listPipelines() : [],
  ]);
  return [
    ...keyspacesOf(buckets).map((each): Target => [nameOf(each), "Collection", href("documents", each)]),
    ...[...functions].map((
      [title, { identity }],
    ): Target => [title, "Function", href("functions/detail", identity)]),
    ...pipelines.map(({ name }): Target => [name, "Pipeline", href("pipelines/detail", { name })]),
    ...designs.flatMap((design) =>
      Object.keys(design.json.views ?? {}).map((view): Target => [
        `${design.name}/${view}`,
        "View",
        viewAddress(design, design.name, view),
      ])
    ),
  ];
}

function Finder({ screens, session, onClose }: { screens: Target[]; session: Session } & Closable) {
  const [typed, setTyped] = useState(""), [chosen, setChosen] = useState(0);
  const defined = useLoad(() => definedTargets(session), []);
  const found = [...screens, ...defined.data ?? []]
    .filter(([text]) => text.toLowerCase().includes(typed.trim().toLowerCase()))
    .slice(0, MOST_SHOWN);

  function go(target?: Target) {
    if (!target || !mayDiscard()) return;
    onClose();
    navigate(target[2]);
  }
  function onKeyDown(event: KeyboardEvent) {
    const step = { ArrowDown: 1, ArrowUp: found.length - 1 }[event.key];
    if (!step) return;
    event.preventDefault();
    setChosen((chosen + step) % Math.max(1, found.length));
  }
  function onChange(text: string) {
    setTyped(text);
    setChosen(0);
  }
  return (
    <Dialog title="Go to" onClose={onClose}>
      <Form class="dialog-body" onSubmit={() => go(found[chosen])}>
        <TextField
          bare
          label="Name"
          placeholder="A screen, collection, function, view or pipeline"
          role="combobox"
          aria-expanded
          aria-controls="found"
          aria-activedescendant={`found-${chosen}`}
          value={typed}
          onChange={onChange}
          onKeyDown={onKeyDown}
        />
        <Problem error={defined.error} />
        <div class="choices" id="found" role="listbox">
          {found.map((target, index) => (
            <div
              key={target[2]}
              id={`found-${index}`}
              role="option"
              aria-selected={index === chosen}
              onClick={() => go(target)}
            >
              <span>{target[0]}</span>
              <small>{target[1]}</small>
            </div>
          ))}
        </div>
        {!found.length && <p class="muted">Nothing has that name.</p>}
      </Form>
    </Dialog>
  );
}

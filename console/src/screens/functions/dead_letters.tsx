/** The events that a function failed on, to inspect, replay or discard. */

import { ChevronRight, CircleCheck, RotateCcw, Trash2 } from "lucide-preact";
import { useState } from "preact/hooks";
import * as api from "../../api/dead_letters.ts";
import { fromNow, plural } from "../../lib/format.ts";
import { LIVE_MS, useAction, useLoad } from "../../lib/hooks.ts";
import { pretty } from "../../lib/json.ts";
import { Button, IconButton } from "../../ui/controls.tsx";
import { type Closable, confirmThen, Dialog, openDialog } from "../../ui/dialog.tsx";
import { Editor } from "../../ui/editor.tsx";
import { Await, Badge, Card, Empty, Notice, Problem } from "../../ui/layout.tsx";
import { Table } from "../../ui/table.tsx";
import { toast } from "../../ui/toast.ts";

const PAGE_SIZE = 50;

export function DeadLetters({ owner }: { owner: api.Owner }) {
  const [after, setAfter] = useState<string>(), action = useAction();
  const page = useLoad(() => api.listDeadLetters(owner, PAGE_SIZE + 1, after), [after], LIVE_MS);
  const { total = 0, dead_letters: letters = [] } = page.data ?? {};

  const replay = (id?: string) =>
    action.run(async () => {
      toast(`Queued ${plural((await api.replayDeadLetters(owner, id)).count, "event")} to run again`);
      page.reload();
    });
  const discard = (id?: string) =>
    confirmThen({
      verb: "Discard",
      consequence: `${id ? "This event" : "These events"} can then no longer be replayed.`,
      action: () => api.discardDeadLetters(owner, id),
    }).then(page.reload);
  const show = (letter: api.DeadLetter) =>
    openDialog((close) => <LetterDialog owner={owner} letter={letter} onClose={close} />);

  const actions = (
    <>
      <Button icon={Trash2} onClick={() => discard()}>Discard All</Button>
      <Button kind="primary" icon={RotateCcw} disabled={action.busy} onClick={() => replay()}>
        Replay All
      </Button>
    </>
  );
  const buttons = (letter: api.DeadLetter) => (
    <>
      <Button kind="quiet" onClick={() => show(letter)}>Details</Button>
      <IconButton label="Replay" icon={RotateCcw} disabled={action.busy} onClick={() => replay(letter.id)} />
      <IconButton label="Discard" icon={Trash2} onClick={() => discard(letter.id)} />
    </>
  );
  return (
    <Card title={total > 0 && plural(total, "failed event")} actions={actions}>
      <Problem error={action.error} />
      {letters.some(({ overtaken }) => overtaken) && (
        <Notice>
          An event is overtaken once a newer one for its key has been handled. Replay All leaves those out.
        </Notice>
      )}
      <Await loaded={page}>
        {() => (
          <Table
            rows={letters.slice(0, PAGE_SIZE)}
            rowKey={({ id }) => id}
            empty={
              <Empty icon={CircleCheck} title="No dead letters">
                When the code throws, its writes are rolled back and the event is kept here, to replay after a
                fix.
              </Empty>
            }
            columns={[
              ["Key", ({ key }) => key],
              [
                "Event",
                ({ event, overtaken }) => <>{event} {overtaken && <Badge tone="warning">overtaken</Badge>}</>,
              ],
              ["Error", ({ error }) => <code>{error}</code>, "wide"],
              ["Attempts", ({ attempts }) => attempts, "number"],
              ["Failed", ({ failed_at }) => fromNow(failed_at)],
              ["Actions", buttons, "buttons"],
            ]}
          />
        )}
      </Await>
      {(after || letters.length > PAGE_SIZE) && (
        <div class="pager">
          <span />
          <Button disabled={!after} onClick={() => setAfter(undefined)}>First</Button>
          <Button
            repeatable
            icon={ChevronRight}
            disabled={letters.length <= PAGE_SIZE}
            onClick={() => setAfter(letters[PAGE_SIZE - 1].id)}
          >
            Next
          </Button>
        </div>
      )}
    </Card>
  );
}

const LetterDialog = (
  { owner, letter, onClose }: { owner: api.Owner; letter: api.DeadLetter } & Closable,
) => (
  <Dialog title={letter.key} wide onClose={onClose}>
    <div class="dialog-body">
      <Await loaded={useLoad(() => api.getDeadLetter(owner, letter.id), [])}>
        {({ stack, doc, request, context = request ?? doc }) => (
          <>
            <Notice tone="bad">
              <pre>{stack || letter.error}</pre>
            </Notice>
            {context !== undefined && (
              <Editor
                label={request ? "The request" : "What the handler got"}
                language="json"
                value={pretty(context)}
              />
            )}
          </>
        )}
      </Await>
    </div>
  </Dialog>
);

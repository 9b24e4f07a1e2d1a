/** An import under way, and its outcome. */

import { Download } from "lucide-preact";
import { useEffect, useMemo } from "preact/hooks";
import { type Counts, type Job, type Rejected, runImport, stopImport } from "../../api/imports.ts";
import { type Keyspace, nameOf } from "../../api/keyspaces.ts";
import { download } from "../../lib/download.ts";
import { count, plural } from "../../lib/format.ts";
import { useAction, useFields, useLatest } from "../../lib/hooks.ts";
import { href, useUnsavedWork } from "../../lib/router.ts";
import { Button } from "../../ui/controls.tsx";
import { Card, Figures, Notice, Problem, Progress } from "../../ui/layout.tsx";
import { inFormTerms } from "./advice.ts";
import { Notes, RejectedRows } from "./preview.tsx";

const REJECTED_SHOWN = 20;
const REJECTED_KEPT = 500_000;

interface State {
  rows?: number;
  notes: string[];
  counts: Counts;
  key_prefix?: string;
  /** The latest one. After `done` or `error` the counts are final. */
  event?: string;
}

export interface Imported {
  keyspace: Keyspace;
  stored: number;
  /** How the IDs start that were generated, if any were. */
  keyPrefix?: string;
}

export function Running(
  { job, onBack, onAnother }: { job: Job; onBack(imported: Imported): void; onAnother(): void },
) {
  const [{ rows, notes, counts, key_prefix, event }, set] = useFields<State>({
    notes: [],
    counts: { created: 0, replaced: 0, kept: 0, dropped: 0, rejected: 0 },
  });
  const rejected = useMemo<Rejected[]>(() => [], []), stopper = useMemo(() => new AbortController(), []);
  const action = useAction(), latest = useLatest(event);
  useUnsavedWork(action.busy);

  async function follow() {
    for await (const events of runImport(job, stopper.signal)) {
      for (const event of events) {
        if (event.event !== "rejected") set(event);
        else if (rejected.length < REJECTED_KEPT) {
          rejected.push({ line: event.line, reason: event.reason, text: event.text });
        }
        if (event.event === "error") throw new Error(event.reason);
        if (event.event === "done") return;
      }
    }
    throw new Error("The connection ended before the import did");
  }
  useEffect(() => {
    action.run(follow);
    return () => stopper.abort();
  }, []);

  /** Only the server knows how far it got. Before it has started there is nothing to ask it. */
  function stop() {
    const leave = () => stopper.abort(new Error("The import was stopped"));
    stopImport(job).then(() => latest.current || leave(), leave);
  }
  const stored = counts.created + counts.replaced, isExact = event === "error" || !event;
  const outcome = `Rows that are stored: ${isExact ? "" : "at least "}${count(stored)}.`;
  const back = () =>
    onBack({ keyspace: job.keyspace, stored, keyPrefix: job.reading.key ? undefined : key_prefix });
  const handled = Object.values(counts).reduce((sum, each) => sum + each);
  const saveRejected = () =>
    download(`${job.file.name}.rejected.jsonl`, rejected.map((row) => JSON.stringify(row) + "\n").join(""));
  return (
    <>
      <Card
        title={
          <>
            {job.file.name} <small>into {nameOf(job.keyspace)}</small>
          </>
        }
      >
        <div class="stack padded">
          {action.busy && <Progress label="Import" fraction={rows ? handled / rows : undefined} />}
          {event === "done" && (
            <Notice tone={counts.rejected ? "warning" : "good"}>
              Imported {count(stored)} of {plural(handled, "row")}.
            </Notice>
          )}
          <Problem error={action.error && `${inFormTerms(action.error.message)}\n${outcome}`} />
          <div class="actions">
            {action.busy ? <Button onClick={stop}>Stop</Button> : (
              <>
                {handled > 0 && (
                  <a class="button primary" href={href("documents", job.keyspace)}>View Documents</a>
                )}
                <Button onClick={back}>Change Options</Button>
                <Button onClick={onAnother}>Import Another File</Button>
              </>
            )}
          </div>
        </div>
      </Card>
      <Figures
        figures={[
          ["Created", count(counts.created)],
          ["Replaced", count(counts.replaced)],
          ["Kept", count(counts.kept)],
          ["Dropped by a pipeline", count(counts.dropped)],
          ["Rejected", count(counts.rejected), counts.rejected > 0],
        ]}
      />
      <Notes notes={notes} />
      {rejected.length > 0 && (
        <Card
          title={rejected.length < REJECTED_KEPT
            ? "Rejected rows"
            : `The first ${count(REJECTED_KEPT)} rejected rows`}
          actions={
            <Button icon={Download} disabled={action.busy} onClick={saveRejected}>
              Download Rejected Rows
            </Button>
          }
        >
          <RejectedRows rows={rejected.slice(0, REJECTED_SHOWN)} />
        </Card>
      )}
    </>
  );
}

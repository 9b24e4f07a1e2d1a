/** Trying the editor's code on one event. Nothing is written and no request is sent. */

import { FlaskConical } from "lucide-preact";
import { useId, useState } from "preact/hooks";
import { listIds } from "../../api/documents.ts";
import * as api from "../../api/functions.ts";
import { ANY, covers, keyspacesOf, listBuckets, nameOf } from "../../api/keyspaces.ts";
import { moment } from "../../lib/format.ts";
import { useAction, useFields, useLoad } from "../../lib/hooks.ts";
import { parseInput, pretty } from "../../lib/json.ts";
import { Button, Form, SelectField, TextField } from "../../ui/controls.tsx";
import { Editor, type Mistake } from "../../ui/editor.tsx";
import { Badge, Card, Notice, Problem, type Tone } from "../../ui/layout.tsx";

const SUGGESTED_IDS = 10;

export function DryRun(
  { definition, onMistake }: { definition: api.Definition; onMistake(mistake?: Mistake): void },
) {
  const [trial, set] = useFields({ event: "update", id: "", callback: "", text: "", collection: "" });
  const [outcome, setOutcome] = useState<api.Outcome>(), action = useAction(), suggestionsId = useId();
  const source = api.sourceOf(definition.depcfg), wild = source.collection === ANY;
  const covered = useLoad(
    async () => wild ? keyspacesOf(await listBuckets()).filter((each) => covers(source, each)) : [source],
    [nameOf(source)],
  ).data ?? [];
  const keyspace = covered.find((each) => nameOf(each) === trial.collection) ?? covered.at(0);
  const suggestions = useLoad(
    async (signal) => keyspace ? await listIds(keyspace, trial.id, SUGGESTED_IDS, signal) : [],
    [keyspace, trial.id],
  ).data ?? [];
  const timer = trial.event === "timer", id = trial.id || suggestions.at(0);

  async function run() {
    setOutcome(undefined);
    onMistake(undefined);
    const given = trial.text.trim()
      ? parseInput(trial.text, timer ? "The context" : "The document")
      : undefined;
    const about = timer ? { callback: trial.callback, context: given } : { id, doc: given };
    const event = { ...about, event: trial.event, keyspace: keyspace && nameOf(keyspace) };
    const found = await api.dryRun(definition, event).catch((error) => {
      onMistake(error);
      throw error;
    });
    const [, line, column] = found.failure?.stack.match(/:(\d+):(\d+)\)?$/m) ?? [];
    if (line) onMistake({ message: found.failure!.error, line: Number(line), column: Number(column) });
    setOutcome(found);
  }

  return (
    <Card
      title={
        <>
          Dry run <small>writes and sends nothing</small>
        </>
      }
    >
      <Form class="stack padded" onSubmit={() => action.run(run)}>
        <div class="row">
          <SelectField
            label="Event"
            options={[["update", "Update"], ["delete", "Delete"], ["expire", "Expiry"], ["timer", "Timer"]]}
            value={trial.event}
            onChange={(event) => set({ event })}
          />
          {wild && (
            <SelectField
              label="Collection"
              options={covered.map(nameOf)}
              value={keyspace && nameOf(keyspace)}
              onChange={(collection) => set({ collection })}
            />
          )}
          {timer
            ? (
              <TextField
                label="Callback"
                required
                value={trial.callback}
                onChange={(callback) => set({ callback })}
              />
            )
            : (
              <TextField
                label="Document ID"
                list={suggestionsId}
                placeholder={id}
                value={trial.id}
                onChange={(id) => set({ id })}
              />
            )}
          <Button type="submit" icon={FlaskConical} disabled={action.busy}>Run</Button>
        </div>
        <datalist id={suggestionsId}>{suggestions.map((id) => <option key={id} value={id} />)}</datalist>
        <details>
          <summary>{timer ? "Context" : "Use other content than the stored document's"}</summary>
          <Editor
            label="Input"
            language="json"
            size="small"
            value={trial.text}
            onChange={(text) => set({ text })}
          />
        </details>
        <Problem error={action.error} />
        {outcome && <Verdict {...outcome} />}
      </Form>
      {outcome && <Effects {...outcome} />}
    </Card>
  );
}

function Verdict({ invoked, failure, writes, timers, requests }: api.Outcome) {
  const idle = !writes.length && !timers.length && !requests.length;
  if (failure) {
    return (
      <Notice tone="bad">
        <pre>{failure.stack || failure.error}</pre>
      </Notice>
    );
  }
  return invoked
    ? <Notice tone="good">The handler succeeded{idle && ", and would change nothing"}.</Notice>
    : <Notice>No handler takes this event.</Notice>;
}

function Effects({ writes, timers, requests, log }: api.Outcome) {
  type Effect = [kind: string, tone: Tone, subject: string, detail?: string];
  const effects = [
    ...writes.map(({ keyspace, id, doc, deleted }): Effect => [
      deleted ? "delete" : "write",
      deleted ? "bad" : "good",
      `${id} in ${keyspace}`,
      pretty(doc),
    ]),
    ...timers.map(({ callback, due, context }): Effect => [
      "timer",
      "busy",
      `${callback} ${due ? `at ${moment(due / 1000)}` : "is cancelled"}`,
      pretty(context),
    ]),
    ...requests.map((
      { method, url, ...rest },
    ): Effect => ["request", "warning", `${method} ${url}`, pretty(rest)]),
    ...log.length ? [["log", "neutral", "", log.join("\n")] as Effect] : [],
  ];
  return (
    <ol class="steps" aria-label="Effects">
      {effects.map(([kind, tone, subject, detail], index) => (
        <li key={index}>
          <div class="actions">
            <Badge tone={tone}>{kind}</Badge> {subject}
          </div>
          {detail && <pre>{detail}</pre>}
        </li>
      ))}
    </ol>
  );
}

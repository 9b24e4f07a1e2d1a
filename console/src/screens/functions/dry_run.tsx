/** Trying the editor's code on one event. Nothing is written and no request is sent. */

import { FlaskConical } from "lucide-preact";
import { listIds } from "../../api/documents.ts";
import * as api from "../../api/functions.ts";
import { ANY, covers, keyspacesOf, listBuckets, nameOf } from "../../api/keyspaces.ts";
import { moment } from "../../lib/format.ts";
import { useAction, useFields, useLoad, useOutcome } from "../../lib/hooks.ts";
import { parseInput, pretty } from "../../lib/json.ts";
import { useShortcut } from "../../lib/shortcuts.ts";
import { Button, Form, SelectField, TextField } from "../../ui/controls.tsx";
import { Editor, type Mistake } from "../../ui/editor.tsx";
import { Badge, Card, Notice, Problem, type Tone } from "../../ui/layout.tsx";

const SUGGESTED_IDS = 10;

export function DryRun(
  { definition, shown, onMistake }: {
    definition: api.Definition;
    shown: boolean;
    onMistake(mistake?: Mistake): void;
  },
) {
  const [trial, set] = useFields({
    event: "update",
    id: "",
    callback: "",
    text: "",
    previous: "",
    collection: "",
  });
  const tried = [definition.appcode, definition.depcfg, trial];
  const [outcome, setOutcome] = useOutcome<api.Outcome>(tried), action = useAction(tried);
  const source = api.sourceOf(definition.depcfg), wild = source.collection === ANY;
  const covered = useLoad(
    async () => wild ? keyspacesOf(await listBuckets()).filter((each) => covers(source, each)) : [source],
    [nameOf(source)],
  ).data ?? [];
  const keyspace = covered.find((each) => nameOf(each) === trial.collection) ?? covered.at(0);
  const suggestions = useLoad(
    async (signal) =>
      keyspace ? await listIds(keyspace, { prefix: trial.id, limit: SUGGESTED_IDS }, signal) : [],
    [keyspace, trial.id],
  ).data ?? [];
  const timer = trial.event === "timer", id = trial.id || suggestions.at(0);

  async function run() {
    setOutcome(undefined);
    onMistake(undefined);
    const given = trial.text.trim()
      ? parseInput(trial.text, timer ? "The context" : "The document")
      : undefined;
    const previous = trial.previous.trim() ? parseInput(trial.previous, "The version before") : undefined;
    const about = timer ? { callback: trial.callback, context: given } : { id, doc: given, previous };
    const event = { ...about, event: trial.event, keyspace: keyspace && nameOf(keyspace) };
    const found = await api.dryRun(definition, event).catch((error) => {
      onMistake(error);
      throw error;
    });
    const [, line, column] = found.failure?.stack.match(/:(\d+):(\d+)\)?$/m) ?? [];
    if (line) onMistake({ message: found.failure!.error, line: Number(line), column: Number(column) });
    setOutcome(found);
  }
  useShortcut("enter", shown && (() => action.run(run)));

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
                suggestions={suggestions}
                placeholder={id}
                value={trial.id}
                onChange={(id) => set({ id })}
              />
            )}
          <Button type="submit" icon={FlaskConical} disabled={action.busy}>Run</Button>
        </div>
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
        <details hidden={timer}>
          <summary>Give the version before, as meta.previous</summary>
          <Editor
            label="Version before"
            language="json"
            size="small"
            value={trial.previous}
            onChange={(previous) => set({ previous })}
          />
        </details>
        <Problem error={action.error} />
        {outcome && <Verdict {...outcome} />}
      </Form>
      {outcome && <Effects {...outcome} />}
    </Card>
  );
}

function Verdict({ invoked, failure, writes, timers, requests, sends }: api.Outcome) {
  const idle = [writes, timers, requests, sends].every(({ length }) => !length);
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

function Effects({ writes, timers, requests, sends, log }: api.Outcome) {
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
    ...sends.map(({ method, url, ...rest }): Effect => ["send", "warning", `${method} ${url}`, pretty(rest)]),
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

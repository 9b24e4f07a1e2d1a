/** Writing and running SQL++. */

import { completeFromList } from "@codemirror/autocomplete";
import { ListTree, Play, Square } from "lucide-preact";
import { useState } from "preact/hooks";
import { firstKeyspace, keyspacesOf, listBuckets, nameOf, sqlNameOf } from "../../api/keyspaces.ts";
import type { Answer } from "../../api/query.ts";
import { fromNow } from "../../lib/format.ts";
import { useAction, useLoad, useStored } from "../../lib/hooks.ts";
import { useRemembered } from "../../lib/remembered.ts";
import { useUnsavedWork } from "../../lib/router.ts";
import { useShortcut } from "../../lib/shortcuts.ts";
import type { ScreenProps } from "../props.ts";
import { Button } from "../../ui/controls.tsx";
import { Editor } from "../../ui/editor.tsx";
import { Card, Empty, Notice, Page, Problem, Tabs } from "../../ui/layout.tsx";
import { Plan, planIn } from "./plan.tsx";
import { Rows } from "./rows.tsx";
import { failureIn, useStatements } from "./statement.ts";

const HISTORY_LENGTH = 50;
const LONGEST_REMEMBERED = 20_000;
const WRITES = /\b(?:insert|upsert|update|delete|merge)\b/i;

interface Entry {
  statement: string;
  at: number;
}

export function QueryScreen({ params, session }: ScreenProps) {
  const [history, setHistory] = useStored<Entry[]>(`history of ${session.user}`, []);
  const [text, setText] = useRemembered(
    `statement ${params.statement ?? ""}`,
    params.statement ?? history[0]?.statement ?? "",
  );
  const [last, setLast] = useState<{ statement: string; answer: Answer }>(),
    [tab, setTab] = useState("table");
  const buckets = useLoad(listBuckets, []).data ?? [], statements = useStatements();
  const example = buckets.length
    ? `SELECT * FROM ${sqlNameOf(firstKeyspace(buckets))} LIMIT 10`
    : "SELECT 1 + 1";
  const statement = text.trim() ? text : example, action = useAction(statement), answer = last?.answer;

  async function execute(explain: boolean) {
    setText(statement);
    setLast(undefined);
    if (statement.length <= LONGEST_REMEMBERED) {
      const others = history.filter((entry) => entry.statement !== statement);
      setHistory([{ statement, at: Date.now() / 1000 }, ...others].slice(0, HISTORY_LENGTH));
    }
    const answer = await statements.run(statement, explain), failure = failureIn(answer);
    setLast({ statement, answer });
    setTab(planIn(answer) ? "plan" : tab === "json" || tab === "chart" ? tab : "table");
    if (failure) throw failure;
  }
  const run = (explain = false) => action.run(() => execute(explain));
  useUnsavedWork(action.busy && WRITES.test(statement)); // leaving would stop it part of the way
  useShortcut("enter", () => run());

  const actions = (
    <>
      {statements.inTransaction && <strong role="status">In a transaction, until COMMIT or ROLLBACK</strong>}
      <small>Ctrl Enter</small>
      <Button icon={ListTree} disabled={action.busy} onClick={() => run(true)}>Explain</Button>
      {action.busy
        ? <Button icon={Square} onClick={statements.cancel}>Cancel</Button>
        : <Button kind="primary" icon={Play} onClick={() => run()}>Run</Button>}
    </>
  );
  const names = keyspacesOf(buckets).map((each) => ({ label: nameOf(each), apply: sqlNameOf(each) }));
  return (
    <Page title="Query" actions={actions}>
      <Editor
        label="Statement"
        language="sql"
        size="small"
        hint={example}
        value={text}
        mistake={action.error}
        complete={completeFromList(names)}
        onChange={setText}
      />
      <Problem error={action.error} />
      <Tabs
        current={tab}
        onChange={setTab}
        tabs={[["table", "Table"], ["json", "JSON"], ["chart", "Chart"], ["plan", "Plan"], [
          "history",
          "History",
        ]]}
      />
      <Card>
        {last && last.statement !== statement && tab !== "history" && (
          <Notice tone="warning">
            These are the results of an earlier statement. Run this one to see its own.
          </Notice>
        )}
        {tab === "history" && <History entries={history} onChoose={setText} />}
        {tab === "plan" && <Plan plan={answer && planIn(answer)} />}
        {(tab === "table" || tab === "json" || tab === "chart") && (
          <Rows answer={answer} form={tab} busy={action.busy} />
        )}
      </Card>
    </Page>
  );
}

function History({ entries, onChoose }: { entries: Entry[]; onChoose(statement: string): void }) {
  if (!entries.length) {
    return <Empty title="No history">This browser remembers the statements that you run.</Empty>;
  }
  return (
    <div class="choices">
      {entries.map(({ statement, at }) => (
        <button
          key={statement}
          type="button"
          onClick={() => onChoose(statement)}
        >
          <code>{statement}</code>
          <small>{fromNow(at)}</small>
        </button>
      ))}
    </div>
  );
}

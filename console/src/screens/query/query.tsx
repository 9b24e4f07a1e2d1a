/** Writing and running SQL++. */

import { completeFromList } from "@codemirror/autocomplete";
import { ListTree, Play, Square } from "lucide-preact";
import { useEffect, useRef, useState } from "preact/hooks";
import { ApiError } from "../../api/http.ts";
import { firstKeyspace, keyspacesOf, listBuckets, nameOf, sqlNameOf } from "../../api/keyspaces.ts";
import { type Answer, runStatement } from "../../api/query.ts";
import { fromNow } from "../../lib/format.ts";
import { useAction, useLoad, useStored } from "../../lib/hooks.ts";
import type { ScreenProps } from "../props.ts";
import { Button } from "../../ui/controls.tsx";
import { Editor } from "../../ui/editor.tsx";
import { Card, Empty, Page, Problem, Tabs } from "../../ui/layout.tsx";
import { Plan, planIn } from "./plan.tsx";
import { Rows } from "./rows.tsx";

const HISTORY_LENGTH = 50;
const LONGEST_REMEMBERED = 20_000;
const EXPLAIN = "EXPLAIN ";
const TRANSACTION_TIMEOUT = "2m";
const LEADING_COMMENTS = /^(?:\s|--.*|\/\*[^]*?\*\/)*/;
const BEGINS = /^(?:begin|start)\b/i;
const ENDS = /^(?:commit|rollback)\b(?![^]*\bsavepoint\b)/i;

interface Entry {
  statement: string;
  at: number;
}

export function QueryScreen({ params, session }: ScreenProps) {
  const [history, setHistory] = useStored<Entry[]>(`history of ${session.user}`, []);
  const [text, setText] = useState(params.statement ?? history[0]?.statement ?? "");
  const [answer, setAnswer] = useState<Answer>(), [tab, setTab] = useState("table");
  const buckets = useLoad(listBuckets, []).data ?? [], action = useAction();
  const [txid, setTxid] = useState<string>();
  const running = useRef<AbortController>();
  useEffect(() => () => running.current?.abort(), []);
  const example = buckets.length
    ? `SELECT * FROM ${sqlNameOf(firstKeyspace(buckets))} LIMIT 10`
    : "SELECT 1 + 1";

  async function execute(explain: boolean) {
    const statement = text.trim() ? text : example;
    setText(statement);
    setAnswer(undefined);
    if (statement.length <= LONGEST_REMEMBERED) {
      const others = history.filter((entry) => entry.statement !== statement);
      setHistory([{ statement, at: Date.now() / 1000 }, ...others].slice(0, HISTORY_LENGTH));
    }
    const { signal } = running.current = new AbortController();
    const prefix = explain && !/^\s*explain\b/i.test(statement) ? EXPLAIN : "";
    const words = (prefix + statement).replace(LEADING_COMMENTS, "");
    // No other failure ends the transaction here, or the next statement would commit by itself.
    if (ENDS.test(words)) setTxid(undefined);
    const fields = txid ? { txid } : { txtimeout: TRANSACTION_TIMEOUT };
    const found = await runStatement(prefix + statement, fields, signal).catch((error) => {
      if (error.line === 1) error.column -= prefix.length;
      throw signal.aborted ? new Error("The statement was cancelled") : error;
    });
    setAnswer(found);
    if (BEGINS.test(words)) setTxid((found.results[0] as { txid: string }).txid);
    setTab(planIn(found) ? "plan" : tab === "json" ? tab : "table");
    if (found.errors) throw new ApiError(200, found);
  }
  const run = (explain = false) => action.busy || action.run(() => execute(explain));

  const actions = (
    <>
      {txid && <strong role="status">In a transaction, until COMMIT or ROLLBACK</strong>}
      <small>Ctrl Enter</small>
      <Button icon={ListTree} disabled={action.busy} onClick={() => run(true)}>Explain</Button>
      {action.busy
        ? <Button icon={Square} onClick={() => running.current!.abort()}>Cancel</Button>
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
        onRun={run}
      />
      <Problem error={action.error} />
      <Tabs
        current={tab}
        onChange={setTab}
        tabs={[["table", "Table"], ["json", "JSON"], ["plan", "Plan"], ["history", "History"]]}
      />
      <Card>
        {tab === "history" && <History entries={history} onChoose={setText} />}
        {tab === "plan" && <Plan plan={answer && planIn(answer)} />}
        {(tab === "table" || tab === "json") && (
          <Rows answer={answer} asJson={tab === "json"} busy={action.busy} />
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

/** Running the user's statements one after another: in a transaction if one is open, and until they cancel. */

import { useEffect, useRef } from "preact/hooks";
import { ApiError, newRequestId } from "../../api/http.ts";
import { type Answer, runStatement, stopStatement, withTyped } from "../../api/query.ts";
import { plural } from "../../lib/format.ts";
import { useRemembered } from "../../lib/remembered.ts";

const TRANSACTION_TIMEOUT = "2m";
const LEADING_COMMENTS = /^(?:\s|--.*|\/\*[^]*?\*\/)*/;
const BEGINS = /^(?:begin|start)\b/i;
const ENDS = /^(?:commit|rollback)\b(?![^]*\bsavepoint\b)/i;

export function useStatements() {
  const [txid, setTxid] = useRemembered<string | null>("transaction", null);
  const running = useRef<{ id: string; connection: AbortController }>();
  useEffect(() => () => running.current?.connection.abort(), []);

  async function run(text: string, explain: boolean): Promise<Answer> {
    const { id, connection } = running.current = { id: newRequestId(), connection: new AbortController() };
    const words = text.replace(LEADING_COMMENTS, ""),
      prefix = explain && !/^explain\b/i.test(words) ? "EXPLAIN " : "";
    // No other failure ends the transaction here, or the next statement would commit by itself.
    if (!prefix && ENDS.test(words)) setTxid(null);
    const fields = { client_context_id: id, ...txid ? { txid } : { txtimeout: TRANSACTION_TIMEOUT } };
    const send = (statement: string) => runStatement(statement, fields, connection.signal);
    const answer = await (prefix ? withTyped([prefix, { text }], send) : send(text)).catch((error) => {
      throw connection.signal.aborted ? connection.signal.reason : withChanges(error);
    });
    if (!prefix && BEGINS.test(words)) setTxid((answer.results[0] as { txid: string }).txid);
    return answer;
  }

  /** Another node behind the same address does not know the statement, which then stops as its client leaves. */
  function cancel() {
    const { id, connection } = running.current!;
    stopStatement(id).catch(() =>
      connection.abort(new Error("The statement was cancelled. Any documents that it changed stay changed."))
    );
  }
  return { inTransaction: !!txid, run, cancel };
}

/** The error of an answer that has one. */
export function failureIn(answer: Answer): Error | undefined {
  if (answer.status !== "stopped") return answer.errors && withChanges(new ApiError(200, answer));
  return new Error(`The statement was cancelled.${changed(answer) || " It changed nothing."}`);
}

function withChanges(error: Error): Error {
  if (error instanceof ApiError) error.message += changed(error.body as Partial<Answer>);
  return error;
}

function changed({ metrics }: Partial<Answer>): string {
  const count = metrics?.mutationCount;
  return count
    ? `\n${plural(count, "document")} had been changed, and ${count === 1 ? "stays" : "stay"} so.`
    : "";
}

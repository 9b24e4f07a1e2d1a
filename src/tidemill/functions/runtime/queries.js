// N1QL(). The server runs the statement over this transaction's writes, and hands rows over as they are read.

import { N1QLError } from "./errors.js";
import { wellFormed } from "./host.js";
import { transaction } from "./transaction.js";
import { Page, PAGE_COLUMNS, parse, stringify } from "./values.js";

function checked([answer, ...parts]) {
  if (answer.error) throw new N1QLError(`SDK error : LCB_ERR_QUERY Query error : ${answer.error}`);
  return [answer, ...parts];
}

function checkParameters(parameters) {
  if (typeof parameters !== "object") throw new N1QLError("Parameters must be an array or an object");
  for (const [name, value] of Object.entries(parameters)) {
    if (["undefined", "function", "symbol"].includes(typeof value)) {
      throw new N1QLError(`Invalid data type for parameter ${name}: "${typeof value}" is not a valid type`);
    }
  }
}

export function N1QL(statement, parameters) {
  if (typeof statement !== "string") throw new N1QLError("The statement must be a string");
  checkParameters(parameters ??= []);
  const running = transaction();
  const position = running.position();
  const [withdrawn, tables, ...bodies] = running.news();
  const request = { ...position, withdrawn, tables };
  const [{ cursor, written, piped }, firstRows, ...columns] = checked(
    running.ask("query", request, statement, wellFormed(stringify(parameters)), ...bodies),
  );
  for (const id of piped) running.piped.add(id);
  written.forEach((id, number) => {
    const page = new Page(columns.slice(number * PAGE_COLUMNS, (number + 1) * PAGE_COLUMNS));
    page.keys.forEach((key, index) =>
      running.write(id, key, Object.assign(page.version(index), { recursive: true }))
    );
  });
  return rowsOf(running, position.invocation, cursor, parse(firstRows));
}

/** `cursor` is null once the server has no more rows. */
function rowsOf(running, invocation, cursor, rows) {
  let position = 0;
  const isOpen = () => cursor !== null && running.open && running.position().invocation === invocation;
  return {
    [Symbol.iterator]() {
      return this;
    },
    next() {
      while (position === rows.length && isOpen()) {
        const asked = cursor;
        cursor = null;
        const [answer, text] = checked(running.ask("rows", { ...running.position(), cursor: asked }));
        [cursor, rows, position] = [answer.cursor, parse(text), 0];
      }
      return position < rows.length
        ? { done: false, value: rows[position++] }
        : { done: true, value: undefined };
    },
    return() {
      this.close();
      return { done: true, value: undefined };
    },
    close() {
      if (isOpen()) running.ask("close", cursor);
      [cursor, rows, position] = [null, [], 0];
    },
  };
}

/** The form of Couchbase 6.0. */
export class N1qlQuery {
  constructor(statement, options = {}) {
    this.execQuery = () => Array.from(N1QL(statement, options.namedParams ?? options.posParams));
  }
}

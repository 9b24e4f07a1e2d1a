// N1QL(). The server runs the statement over this transaction's writes, and hands rows over as they are read.

import { read, refuseRounded, write } from "./digits.js";
import { N1QLError } from "./errors.js";
import { wellFormed } from "./host.js";
import { transaction } from "./transaction.js";
import { DELETED, Page, PAGE_COLUMNS, systemXattrs } from "./values.js";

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
  // Any of these texts may be a key.
  for (const text of [statement, ...Object.values(parameters).flat()]) {
    if (typeof text === "string") refuseRounded(text, running.triggerKey);
  }
  const position = running.position();
  const [withdrawn, tables, ...writes] = running.news();
  const request = { ...position, withdrawn, tables };
  const [{ cursor, written, kept_bodies, piped }, firstRows, ...columns] = checked(
    running.ask("query", request, statement, wellFormed(write(parameters)), ...writes),
  );
  for (const id of piped) running.piped.add(id);
  written.forEach((id, number) => {
    const page = new Page(columns.slice(number * PAGE_COLUMNS, (number + 1) * PAGE_COLUMNS));
    const kept = new Set(kept_bodies[number]);
    page.keys.forEach((key, index) => keep(running, id, key, page.version(index), kept.has(key)));
  });
  return rowsOf(running, position.invocation, cursor, read(firstRows));
}

/** Make a statement's write one of the transaction's. */
function keep(running, id, key, version, keepsBody) {
  const old = running.table(id).get(key);
  version.recursive = true;
  version.keepsBody = keepsBody && (!old?.isOurs || old.keepsBody);
  if (old?.xattrs === null && old.isLive() && version.kind < DELETED) {
    // The statement saw a blind write, without the stored system xattrs that it keeps.
    version.xattrs = version.xattrs ? systemXattrs(running.xattrsOf(id, key, old), version.xattrs) : null;
  }
  running.write(id, key, version);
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
        [cursor, rows, position] = [answer.cursor, read(text), 0];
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

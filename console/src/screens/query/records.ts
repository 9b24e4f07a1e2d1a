/** A statement's results as rows with named columns. */

import { type Fields, isNumber, isObject, member } from "../../lib/json.ts";

export interface Records {
  rows: Fields[];
  columns: { name: string; title: string; numeric: boolean }[];
}

export function recordsOf(results: unknown[]): Records {
  const { rows, prefix } = unwrapped(results);
  const columns = [...new Set(rows.flatMap(Object.keys))].map((name) => {
    const values = rows.map((row) => member(row, name)).filter((value) => value != null);
    return { name, title: prefix + name, numeric: values.length > 0 && values.every(isNumber) };
  });
  return { rows, columns };
}

/** `SELECT *` wraps each document in its collection's name, which would leave one column. */
function unwrapped(results: unknown[]): { rows: Fields[]; prefix: string } {
  if (!results.every(isObject)) return { rows: results.map((value) => ({ value })), prefix: "" };
  const [only, ...others] = new Set(results.flatMap(Object.keys)),
    inner = results.map((row) => member(row, only));
  return !others.length && inner.every(isObject)
    ? { rows: inner, prefix: `${only}.` }
    : { rows: results, prefix: "" };
}

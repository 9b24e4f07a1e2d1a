// Running a reduce function on jobs, one to a line. A job is a failure ("!" and the reason), or a JSON array
// of pieces: `[keys, values]` for rows, and `[result]` for rows that are reduced already.
//
// Reductions are stored only if the function gives the same answer in parts as in one pass. Many do not:
// code that ignores `rereduce` treats its own results as if they were rows.

import { describe, longerThan, toJson } from "./library.js";

const MAX_REDUCTION_BYTES = 65535;
const ROUNDING = 1e-9;
const SHOWN_LENGTH = 100;

const { parse } = JSON;

class TooLarge extends Error {}

function call(reduce, keys, values) {
  const result = toJson(reduce(keys, values, keys === null));
  if (longerThan(result, MAX_REDUCTION_BYTES)) throw new TooLarge();
  return result;
}

function reducePieces(reduce, pieces) {
  const results = pieces.map((piece) => piece.length === 2 ? call(reduce, ...piece) : toJson(piece[0]));
  return results.length === 1 ? results[0] : call(reduce, null, results.map((result) => parse(result)));
}

/** The parts are uneven and go through two levels, so that an average of averages, say, shows. */
function reduceInParts(reduce, keys, values) {
  const cuts = [...new Set([0, Math.ceil(keys.length / 7), Math.ceil(keys.length * 3 / 7), keys.length])];
  const parts = cuts.slice(1).map((end, at) => [keys.slice(cuts[at], end), values.slice(cuts[at], end)]);
  const last = parts.pop();
  return reducePieces(reduce, [[parse(reducePieces(reduce, parts))], last]);
}

/** Numbers may differ by rounding, which grows with the `scale` of what went into them. */
function same(left, right, scale) {
  if (typeof left === "number" && typeof right === "number") {
    if (Number.isSafeInteger(left) && Number.isSafeInteger(right)) return left === right;
    return Math.abs(left - right) <=
      ROUNDING * Math.max(Math.abs(left), Math.abs(right)) + Number.EPSILON * scale;
  }
  if (typeof left !== "object" || typeof right !== "object" || !left || !right) return left === right;
  const names = Object.keys(left);
  return Array.isArray(left) === Array.isArray(right) && names.length === Object.keys(right).length &&
    names.every((name) => same(left[name], right[name], scale));
}

const shown = (text) => text.slice(0, SHOWN_LENGTH).toWellFormed();

/** Why the function cannot be trusted to reduce these rows in parts, or null. */
function disagreement(reduce, [keys, values], whole) {
  if (keys.length < 2) return null;
  const scale = values.reduce((total, value) => total + (typeof value === "number" ? Math.abs(value) : 0), 0);
  const start = `On ${keys.length} rows the reducer gave ${shown(whole)} in one pass, but`;
  try {
    const inParts = reduceInParts(reduce, keys, values);
    if (same(parse(whole), parse(inParts), scale)) return null;
    return `${start} ${shown(inParts)} in parts. It may not handle rereduce.`;
  } catch (thrown) {
    return `${start} failed in parts: ${reason(thrown)}`;
  }
}

/** The same for a reduction of reductions, as a fault may show only on large totals. It must reduce to itself. */
function drift(reduce, result) {
  const again = call(reduce, null, [parse(result)]);
  if (same(parse(result), parse(again), 0)) return null;
  return `The reducer turned its own result ${shown(result)} into ${
    shown(again)
  }. It may not handle rereduce.`;
}

const reason = (thrown) =>
  thrown instanceof TooLarge
    ? `Reduction too large: the limit is ${MAX_REDUCTION_BYTES} bytes`
    : describe(thrown);

export function startReducing(reduce, { storing }, [text]) {
  const jobs = text.split("\n");
  let done = 0, results = "", onePass = null;

  function reduceJob(job) {
    if (job.startsWith("!")) return job;
    try {
      const pieces = parse(job);
      // The function may change its arguments, so the check gets its own.
      const rows = storing && pieces[0].length === 2 && parse(job)[0];
      const result = reducePieces(reduce, pieces);
      if (storing) onePass = rows ? disagreement(reduce, rows, result) : drift(reduce, result);
      return result;
    } catch (thrown) {
      return `!${reason(thrown)}`;
    }
  }

  return {
    step() {
      results += `${reduceJob(jobs[done])}\n`;
      return ++done < jobs.length && onePass === null;
    },
    stop(cause) {
      results += `!${cause}\n`;
      onePass = `The reducer was stopped. ${cause}`;
    },
    reply: () => [{ one_pass: onePass }, results],
  };
}

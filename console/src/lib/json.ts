/** JSON that keeps every number as it was written: JavaScript would round 2^63, and turn 1.0 into 1. */

declare global {
  interface JSON {
    rawJSON(text: string): object;
    isRawJSON(value: unknown): value is { rawJSON: string };
  }
}

export type Fields = Record<string, unknown>;

export function parseExact(text: string): unknown {
  return JSON.parse(
    text,
    (_, value, context?: { source: string }) =>
      typeof value === "number" && context && String(value) !== context.source
        ? JSON.rawJSON(context.source)
        : value,
  );
}

/** Parse what the user typed, naming it in the error. */
export function parseInput(text: string, what: string): unknown {
  try {
    return parseExact(text);
  } catch (error) {
    throw new Error(`${what} is not valid JSON: ${(error as Error).message}`);
  }
}

export const pretty = (value: unknown) => JSON.stringify(value, null, 2);

export const isNumber = (value: unknown) => typeof value === "number" || JSON.isRawJSON(value);

export const isObject = (value: unknown): value is Fields =>
  typeof value === "object" && value !== null && !Array.isArray(value) && !isNumber(value);

/** A field of users' data, whose name may be one that every object inherits. */
export const member = (value: unknown, name: string) =>
  isObject(value) && Object.hasOwn(value, name) ? value[name] : undefined;

export const toNumber = (value: unknown) => Number(JSON.isRawJSON(value) ? value.rawJSON : value);

const STRING = String.raw`"[^"\\]*(?:\\.[^"\\]*)*"`;
const DEEPEST_INDENT = 40;

/** Valid JSON without its white space. Numbers, escapes, repeated names and their order stay as they are. */
export const compact = (text: string) => text.replace(new RegExp(`(${STRING})|\\s+`, "g"), "$1");

/** Valid JSON with a line for each member, changing nothing but white space. */
export function indent(text: string): string {
  let depth = 0;
  const newline = () => "\n" + "  ".repeat(Math.min(depth, DEEPEST_INDENT));
  return compact(text).replace(new RegExp(`${STRING}|\\{\\}|\\[\\]|[{}[\\],:]`, "g"), (token) => {
    if (token === "{" || token === "[") {
      depth++;
      return token + newline();
    }
    if (token === "}" || token === "]") {
      depth--;
      return newline() + token;
    }
    return token === "," ? token + newline() : token === ":" ? ": " : token;
  });
}

export interface Change {
  path: string;
  before?: string;
  after?: string;
}

/** The lines that only one text has. If lines were merely moved or repeated, the texts whole. */
function changedLines(before: string[], after: string[], path: string): Change[] {
  const only = (side: "before" | "after", lines: string[], others: Set<string>) =>
    lines.flatMap((line, index) =>
      others.has(line) ? [] : [{ path: `${path} line ${index + 1}`.trim(), [side]: line || " " }]
    );
  const found = [...only("before", before, new Set(after)), ...only("after", after, new Set(before))];
  const [old, now] = [before, after].map((lines) => JSON.stringify(lines.join("\n")));
  return found.length || old === now ? found : [{ path, before: old, after: now }];
}

/** The fields that differ between two values, each side as JSON. An array counts as one value. */
export function changes(before: unknown, after: unknown, path = ""): Change[] {
  const sides = [before, after].filter((side) => side !== undefined);
  const names = sides.every(isObject) ? new Set(sides.flatMap(Object.keys)) : new Set<string>();
  if (names.size) {
    return [...names].flatMap((name) =>
      changes(member(before, name), member(after, name), path ? `${path}.${name}` : name)
    );
  }
  if (typeof before === "string" && typeof after === "string" && (before + after).includes("\n")) {
    return changedLines(before.split("\n"), after.split("\n"), path);
  }
  const change = { path, before: JSON.stringify(before), after: JSON.stringify(after) };
  return change.before === change.after ? [] : [change];
}

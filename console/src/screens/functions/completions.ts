/** What the editor offers while a handler is typed. The built-ins come from the typings that users get. */

import type { Completion, CompletionSource } from "@codemirror/autocomplete";
import { syntaxTree } from "@codemirror/language";
import typings from "../../../../src/tidemill/functions/tidemill.d.ts" with { type: "text" };
import type { Wiring } from "../../api/functions.ts";

const COMMENT = String.raw`(?:/\*\* (.*) \*/\s*)?`;

function declared(text: string, declaration: string): Completion[] {
  return [...text.matchAll(new RegExp(COMMENT + declaration, "gm"))].map(([, info, label, parameters]) => ({
    label,
    info,
    detail: parameters &&
      `(${parameters.match(/(?<=^|,)\s*[.\w]+(?=\??:)/g)?.map((name) => name.trim()).join(", ")})`,
  }));
}

function membersOf(opening: string): Completion[] {
  const start = typings.indexOf(opening);
  const body = typings.slice(start, typings.indexOf("\n}", start));
  return declared(body, String.raw`^ {2}(\w+)(?:(?:<[^(]*>)?\(([^]*?)\):)?`);
}

const GLOBALS = declared(typings, String.raw`^declare \w+ (\w+)(?:(?:<[^(]*>)?\(([^]*?)\):)?`);
const MEMBERS = new Map([["couchbase", membersOf("const couchbase")], [
  "meta",
  membersOf("interface Meta "),
]]);

export function completions({ buckets = [], curl = [], constants = [] }: Wiring): CompletionSource {
  const aliases = [
    ...buckets.map(({ alias }) => alias),
    ...[...curl, ...constants].map(({ value }) => value),
  ];
  const globals = [...GLOBALS, ...aliases.map((label) => ({ label, detail: "binding" }))];
  return (context) => {
    const [, owner, word] = context.matchBefore(/(?:[\w$]*\.)?[\w$]*/)!.text.match(/(?:(.*)\.)?(.*)/)!;
    const options = owner === undefined ? (word || context.explicit) && globals : MEMBERS.get(owner);
    const inText = /String|Comment/.test(syntaxTree(context.state).resolveInner(context.pos, -1).name);
    return options && !inText ? { from: context.pos - word.length, options, validFor: /^[\w$]*$/ } : null;
  };
}

/** Finding in a pipeline's text the processor that the server refused. */

import { jsonLanguage } from "@codemirror/lang-json";
import { ApiError } from "../../api/http.ts";

type Node = ReturnType<typeof jsonLanguage.parser.parse>["topNode"];

/** The error with the processor's number and type in its message, and with its place in `text`. */
export function located(error: Error, text: string): Error {
  const cause = error instanceof ApiError && typeof error.body.error === "object"
    ? error.body.error
    : undefined;
  if (!cause?.processor_location) return error;
  const [, list, index] = cause.processor_location.split("/");
  const nameOf = ({ firstChild: name }: Node) => JSON.parse(text.slice(name!.from, name!.to));
  const field = (object: Node | null | undefined, name?: string) =>
    object?.getChildren("Property").findLast((property) => nameOf(property) === name);

  const entries = field(jsonLanguage.parser.parse(text).topNode.firstChild, list)?.lastChild;
  const entry = childrenOf(entries).filter(({ name }) => /^\w/.test(name))[Number(index)];
  const processor = field(entry, cause.processor_type);
  const place = field(processor?.lastChild, cause.property_name) ?? processor ?? entry;
  const before = text.slice(0, place?.from).split("\n"), line = before.length;

  const within = `${list === "processors" ? "processor" : "failure handler"} ${Number(index) + 1}`;
  const what = processor || !cause.processor_type ? "" : "inside ";
  const kind = cause.processor_type ? `${cause.processor_type}, ` : "";
  const reason = `Line ${line} (${kind}${what}${within}): ${error.message}`;
  return new ApiError(400, { reason, line, column: before.at(-1)!.length + 1 });
}

function childrenOf(parent?: Node | null): Node[] {
  const children = [];
  for (let child = parent?.firstChild; child; child = child.nextSibling) children.push(child);
  return children;
}

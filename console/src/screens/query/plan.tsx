/** A plan as a tree, in which each step takes rows from those under it. */

import { ListTree } from "lucide-preact";
import type { Answer } from "../../api/query.ts";
import { type Fields, isObject } from "../../lib/json.ts";
import { Badge, Empty } from "../../ui/layout.tsx";

const KIND = "#operator";

const isOperator = (value: unknown): value is Fields => isObject(value) && KIND in value;

export const planIn = ({ results: [first] }: Answer) =>
  isObject(first) && isOperator(first.plan) ? first.plan : undefined;

export const Plan = ({ plan }: { plan?: Fields }) =>
  plan
    ? (
      <ul class="plan" aria-label="Plan">
        <Step operator={plan} />
      </ul>
    )
    : (
      <Empty icon={ListTree} title="No plan yet">
        Explain shows how a statement would run, without running it.
      </Empty>
    );

function Step({ operator: { [KIND]: kind, ...fields } }: { operator: Fields }) {
  const inputs = Object.values(fields).flat().filter(isOperator);
  const details = Object.entries(fields).filter(([, value]) => ![value].flat().some(isOperator));
  return (
    <li>
      <Badge tone={kind === "Scan" ? "warning" : inputs.length ? "neutral" : "busy"}>{String(kind)}</Badge>
      {details.map(([name, value]) => (
        <code key={name}>
          <span class="muted">{name}</span> {typeof value === "string" ? value : JSON.stringify(value)}
        </code>
      ))}
      {inputs.length > 0 && <ul>{inputs.map((input, index) => <Step key={index} operator={input} />)}</ul>}
    </li>
  );
}

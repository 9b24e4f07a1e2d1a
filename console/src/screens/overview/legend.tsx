/** What the diagram's boxes and lines stand for. */

import * as icons from "lucide-preact";
import type { FlowNode } from "./graph.ts";

export const KINDS: Record<FlowNode["kind"], [title: string, icon: icons.LucideIcon]> = {
  collection: ["collection", icons.Database],
  function: ["function", icons.Zap],
  outbox: ["outbox", icons.Send],
  handler: ["Python handler", icons.SquareCode],
  subscription: ["subscription", icons.Rss],
  view: ["view", icons.Sigma],
  materialized: ["materialized view", icons.Layers],
  pipeline: ["pipeline", icons.Workflow],
  policy: ["policy", icons.Combine],
};

const LINES = [["", "changes flow along it"], ["moving", "flowing now"], ["reads", "looked up only"]];

export const Legend = ({ nodes }: { nodes: FlowNode[] }) => (
  <ul class="legend" aria-label="Legend">
    {Object.entries(KINDS).filter(([kind]) => nodes.some((node) => node.kind === kind)).map((
      [kind, [title, Icon]],
    ) => (
      <li key={kind} data-kind={kind}>
        <Icon size={13} aria-hidden /> {title}
      </li>
    ))}
    {LINES.map(([style, meaning]) => (
      <li key={style}>
        <svg class="edges" width={26} height={4} aria-hidden>
          <path class={style} d="M0 2H26" />
        </svg>
        {meaning}
      </li>
    ))}
  </ul>
);

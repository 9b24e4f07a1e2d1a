/** Draws the flow of data: links for the nodes, over an SVG of the edges. */

import { graphlib, layout } from "@dagrejs/dagre";
import { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import type { Flow, FlowNode } from "./graph.ts";
import { KINDS } from "./legend.tsx";

const NODE = { width: 176, height: 72 };
/** Smaller than this the text is hard to read, so the diagram scrolls instead. */
const LEAST_ZOOM = 0.75;

interface Point {
  x: number;
  y: number;
}

export function Diagram({ nodes, edges }: Flow) {
  const frame = useRef<HTMLDivElement>(null), [room, setRoom] = useState(Infinity);
  useLayoutEffect(() => {
    const watcher = new ResizeObserver(([{ contentRect }]) =>
      requestAnimationFrame(() => setRoom(contentRect.width))
    );
    watcher.observe(frame.current!);
    return () => watcher.disconnect();
  }, []);

  const shape = JSON.stringify([nodes.map(({ id }) => id), edges.map(({ from, to }) => [from, to])]);
  const across = useMemo(() => arranged({ nodes, edges }, "LR"), [shape]);
  const down = useMemo(() => arranged({ nodes, edges }, "TB"), [shape]);
  const fits = across.graph().width! * LEAST_ZOOM <= room;
  const graph = fits || across.graph().width! <= down.graph().width! ? across : down;
  const { width = 0, height = 0 } = graph.graph();

  useLayoutEffect(() => {
    const { scrollWidth, clientWidth } = frame.current!;
    if (graph === down) frame.current!.scrollLeft = (scrollWidth - clientWidth) / 2;
  }, [graph]);

  return (
    <div ref={frame} class="flow-frame">
      <div
        class="flow"
        style={{ width, height, zoom: String(Math.max(LEAST_ZOOM, Math.min(1, room / width))) }}
      >
        <svg class="edges" width={width} height={height} aria-hidden>
          <marker
            id="arrow"
            viewBox="0 0 8 8"
            refX={8}
            refY={4}
            markerWidth={5}
            markerHeight={5}
            orient="auto"
          >
            <path d="M0 0L8 4L0 8z" />
          </marker>
          {edges.map(({ from, to, reads, moving }, index) => (
            <path
              key={index}
              class={reads ? "reads" : moving ? "moving" : ""}
              d={curve(graph.edge(from, to).points)}
              marker-end="url(#arrow)"
            />
          ))}
        </svg>
        {nodes.map((node) => <Box key={node.id} node={node} centre={graph.node(node.id)} />)}
      </div>
    </div>
  );
}

function Box(
  { node: { kind, name, within, address, figures, alarm }, centre }: { node: FlowNode; centre: Point },
) {
  const [title, Icon] = KINDS[kind],
    corner = { left: centre.x - NODE.width / 2, top: centre.y - NODE.height / 2 };
  return (
    <a
      class="flow-node"
      data-kind={kind}
      href={address}
      title={`${title} ${within ? `${within}.` : ""}${name}`}
      style={{ ...NODE, ...corner }}
    >
      <small>
        <Icon size={13} aria-hidden />
        <span class="place">{within ?? title}</span> {alarm && <span class="alarm">· {alarm}</span>}
      </small>
      <strong>{name}</strong>
      <small>{figures}</small>
    </a>
  );
}

function arranged({ nodes, edges }: Pick<Flow, "nodes" | "edges">, rankdir: "LR" | "TB") {
  const graph = new graphlib.Graph().setGraph({ rankdir, nodesep: 26, ranksep: 44 });
  for (const { id } of nodes) graph.setNode(id, { ...NODE });
  for (const { from, to } of edges) graph.setEdge(from, to, {});
  layout(graph);
  return graph;
}

/** A line from the first point to the last that bends smoothly toward those between. */
function curve([first, ...rest]: Point[]): string {
  const bends = rest.slice(0, -1).map(({ x, y }, index) => {
    const next = rest[index + 1], share = index === rest.length - 2 ? 1 : 0.5;
    return `Q${x} ${y} ${x + (next.x - x) * share} ${y + (next.y - y) * share}`;
  });
  return `M${first.x} ${first.y}${bends.join("")}`;
}

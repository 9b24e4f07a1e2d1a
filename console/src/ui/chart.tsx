/** A line that moves with time. */

import { useEffect, useRef } from "preact/hooks";
import uPlot from "uplot";
import { short } from "../lib/format.ts";

const LEAST_SECONDS = 20;
const HEIGHT = 170;

// Drawn on a canvas, so these are colours that suit both themes.
const LINE = "#14a39c", AREA = "#14a39c22", TEXT = "#7d8893", GRID = "#7d889326";

export function Chart({ label, times, values }: { label: string; times: number[]; values: number[] }) {
  const host = useRef<HTMLDivElement>(null), plot = useRef<uPlot>();
  useEffect(() => {
    const axis = {
      stroke: TEXT,
      font: "11px system-ui",
      grid: { stroke: GRID, width: 1 },
      ticks: { size: 0 },
    };
    const clock = (seconds: number) => new Date(seconds * 1000).toLocaleTimeString();
    const chart = plot.current = new uPlot(
      {
        width: host.current!.clientWidth,
        height: HEIGHT,
        padding: [12, 32, 0, 0],
        cursor: { y: false, drag: { x: false } },
        scales: {
          x: { range: ({ data: [seen] }, _, now) => [Math.min(seen[0], now - LEAST_SECONDS), now] },
          y: { range: (_, __, highest) => [0, Math.max(5, highest * 1.1)] },
        },
        axes: [
          { ...axis, size: 24, space: 100, values: (_, ticks) => ticks.map(clock) },
          { ...axis, size: 44, values: (_, ticks) => ticks.map(short) },
        ],
        series: [
          { value: (_, time) => time ? clock(time) : "–" },
          { label, stroke: LINE, fill: AREA, width: 2, points: { show: false } },
        ],
      },
      [[], []],
      host.current!,
    );
    const watcher = new ResizeObserver(([{ contentRect: { width } }]) =>
      chart.setSize({ width, height: HEIGHT })
    );
    watcher.observe(host.current!);
    return () => {
      watcher.disconnect();
      chart.destroy();
    };
  }, []);
  useEffect(() => plot.current!.setData([times, values]), [times, values]);
  return <div ref={host} class="chart" role="img" aria-label={label} />;
}

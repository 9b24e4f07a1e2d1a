/** Charts, drawn by uPlot: a line that moves with time, a histogram over time, and bars or lines by label. */

import { useEffect, useRef } from "preact/hooks";
import uPlot from "uplot";
import { clip, tick } from "../lib/format.ts";
import { useLatest } from "../lib/hooks.ts";

const LEAST_SECONDS = 20;

// Drawn on a canvas, so these are colours that suit both themes.
const COLOURS = ["#14a39c", "#9a6fe0", "#d98a1f", "#4a8fe7", "#dc5f8a", "#6fa53a"];
const TEXT = "#7d8893", GRID = "#7d889326";
export const MOST_SERIES = COLOURS.length;

const AXIS = { stroke: TEXT, font: "11px system-ui", grid: { stroke: GRID, width: 1 }, ticks: { size: 0 } };
const AMOUNTS: uPlot.Axis = { ...AXIS, size: 56, values: (_, ticks) => ticks.map(tick) };
const FROM_ZERO: uPlot.Scale = {
  range: (_, lowest, highest) => [Math.min(0, lowest * 1.1), Math.max(0, highest * 1.1) || 1],
};

interface PlotProps {
  label: string;
  height: number;
  data: uPlot.AlignedData;
  options: Omit<uPlot.Options, "width" | "height">;
  /** The chart is made afresh, with the options, when this changes. */
  layout?: unknown;
}

function Plot({ label, height, data, options, layout }: PlotProps) {
  const host = useRef<HTMLDivElement>(null), plot = useRef<uPlot>();
  useEffect(() => {
    const size = { width: host.current!.clientWidth, height };
    const chart = plot.current = new uPlot(
      { padding: [12, 32, 0, 0], cursor: { y: false, drag: { x: false } }, ...size, ...options },
      data,
      host.current!,
    );
    const watcher = new ResizeObserver(([{ contentRect: { width } }]) => chart.setSize({ width, height }));
    watcher.observe(host.current!);
    return () => {
      watcher.disconnect();
      chart.destroy();
    };
  }, [layout]);
  useEffect(() => plot.current!.setData(data), [data]);
  return <div ref={host} class="chart" role="img" aria-label={label} />;
}

const clock = (seconds: number) => new Date(seconds * 1000).toLocaleTimeString();

export const LiveChart = ({ label, times, values }: { label: string; times: number[]; values: number[] }) => (
  <Plot
    label={label}
    height={170}
    data={[times, values]}
    options={{
      scales: {
        x: { range: ({ data: [seen] }, _, now) => [Math.min(seen[0], now - LEAST_SECONDS), now] },
        y: { range: (_, __, highest) => [0, Math.max(5, highest * 1.1)] },
      },
      axes: [{ ...AXIS, size: 24, space: 100, values: (_, ticks) => ticks.map(clock) }, AMOUNTS],
      series: [
        { value: (_, time) => time ? clock(time) : "–" },
        { label, stroke: COLOURS[0], fill: COLOURS[0] + "22", width: 2, points: { show: false } },
      ],
    }}
  />
);

/** The bars of one of several series, which stand side by side in a `slot` that begins `start` from each x. */
function bars(slot: number, start = 0, place = 0, places = 1): uPlot.Series {
  const width = slot * 0.84 / places, left = start + slot * 0.08 + place * width;
  const disp: uPlot.Series.BarsPathBuilderDisplay = {
    x0: { unit: 1, values: ({ data: [xs] }) => Array.from(xs, (x) => x + left) },
    size: { unit: 1, values: () => [width] },
  };
  return {
    paths: uPlot.paths.bars!({ disp }),
    stroke: COLOURS[place],
    fill: COLOURS[place],
    width: 0,
    points: { show: false },
  };
}

interface HistogramProps {
  label: string;
  /** Where each bar starts, and how long it lasts, in seconds. */
  times: number[];
  seconds: number;
  counts: number[];
  onSelect(from: number, until: number): void;
}

export function Histogram({ label, times, seconds, counts, onSelect }: HistogramProps) {
  const select = useLatest(onSelect);
  function setSelect(plot: uPlot) {
    const { left, width } = plot.select;
    if (width) select.current(plot.posToVal(left, "x"), plot.posToVal(left + width, "x"));
  }
  return (
    <Plot
      label={label}
      height={170}
      data={[times, counts]}
      layout={times}
      options={{
        cursor: { y: false, points: { show: false }, drag: { x: true, setScale: false } },
        scales: { x: { range: [times[0], times.at(-1)! + seconds] }, y: FROM_ZERO },
        axes: [{ ...AXIS, size: 40, space: 90 }, AMOUNTS],
        series: [{}, { label: "Documents", ...bars(seconds) }],
        hooks: { setSelect: [setSelect] },
      }}
    />
  );
}

const exactly = (_: uPlot, value: number | null) =>
  value?.toLocaleString(undefined, { maximumSignificantDigits: 15 }) ?? "–";

export interface Series {
  name: string;
  values: (number | null)[];
}

interface LabelledProps {
  kind: "bar" | "line";
  axis: string;
  labels: string[];
  series: Series[];
}

export function LabelledChart({ kind, axis, labels, series }: LabelledProps) {
  const room = Math.min(16, Math.max(...labels.map(({ length }) => length)));
  const drawn = (place: number): uPlot.Series =>
    kind === "bar" ? bars(1, -0.5, place, series.length) : { stroke: COLOURS[place], width: 2 };
  return (
    <Plot
      label={`A ${kind} chart of ${series.map(({ name }) => name).join(", ")} by ${axis}`}
      height={320}
      data={[labels.map((_, index) => index), ...series.map(({ values }) => values)]}
      layout={JSON.stringify([kind, axis, labels, series])}
      options={{
        cursor: { y: false, points: { show: false }, drag: { x: false } },
        scales: { x: { time: false, range: [-0.5, labels.length - 0.5] }, y: FROM_ZERO },
        axes: [{
          ...AXIS,
          grid: { show: false },
          size: 26,
          space: 12 + 6.5 * room,
          incrs: [1, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 2000],
          values: (_, ticks) => ticks.map((index) => clip(labels[index] ?? "", room)),
        }, AMOUNTS],
        series: [
          { label: axis, value: (_, index) => labels[index] ?? "–" },
          ...series.map(({ name }, place) => ({ label: name, value: exactly, ...drawn(place) })),
        ],
      }}
    />
  );
}

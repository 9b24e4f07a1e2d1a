/** Numbers, times and long texts as people read them. */

const SHORT = new Intl.NumberFormat(undefined, { notation: "compact", maximumFractionDigits: 1 });
const TICK = new Intl.NumberFormat(undefined, { notation: "compact", maximumSignificantDigits: 3 });
const RELATIVE = new Intl.RelativeTimeFormat("en");
const UNITS = [["day", 86400], ["hour", 3600], ["minute", 60]] as const;

export const count = (number?: number) => number?.toLocaleString() ?? "–";

export const short = (number: number) => SHORT.format(number);

/** A mark on an axis, whose steps may be far below 1. */
export const tick = (number: number) => TICK.format(number || 0);

export const rate = (perSecond = 0) => `${short(perSecond < 10 ? perSecond : Math.round(perSecond))}/s`;

export const plural = (number: number, noun: string) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

export const moment = (seconds: number) => new Date(seconds * 1000).toLocaleString();

const unitFor = (seconds: number) => UNITS.find(([, size]) => seconds >= 2 * size) ?? ["second", 1] as const;

export function fromNow(seconds: number): string {
  const ahead = seconds - Date.now() / 1000;
  const [unit, size] = unitFor(Math.abs(ahead));
  return RELATIVE.format(Math.round(ahead / size), unit);
}

export function duration(seconds: number): string {
  const [unit, size] = unitFor(seconds);
  return plural(Math.round(seconds / size), unit);
}

export function bytes(size: number): string {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(1, size)) / 3));
  return `${short(size / 1000 ** power)} ${["bytes", "kB", "MB", "GB", "TB"][power]}`;
}

export const clip = (text: string, length = 300) => text.length > length ? text.slice(0, length) + "…" : text;

export const splitList = (text: string) => text.split(",").map((item) => item.trim()).filter(Boolean);

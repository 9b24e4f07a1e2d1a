/** Searching any collection, through the Elasticsearch API. */

import { type Fields, isObject } from "../lib/json.ts";
import { listDocuments } from "./documents.ts";
import { get, path, request } from "./http.ts";
import { ELASTIC } from "./ingest.ts";
import { type Keyspace, nameOf } from "./keyspaces.ts";

export interface Field {
  name: string;
  isDate: boolean;
  /** The name under which its whole values are counted. Prose has none. */
  counted?: string;
  /** The name under which one of those values is looked up. */
  exact: string;
}

export interface Search {
  keyspace: Keyspace;
  /** In the syntax of `query_string`. */
  text: string;
  time?: string;
  /** In milliseconds. */
  from?: number;
  until?: number;
}

export interface Hit {
  _id: string;
  _source?: Fields;
  highlight?: Record<string, string[]>;
}

/** These stand around what matched. They are for private use, and so in no real text. */
export const MARK_START = "\uE000", MARK_END = "\uE001";

const SAMPLED_DOCUMENTS = 100, MOST_FIELDS = 300, DEEPEST_FIELD = 8;
const ISO_DATE = /^\d{4}-\d\d-\d\d(?:T\d\d:\d\d.*)?$/;
/** `NAME.keyword` leaves out longer values, which are found as a phrase. */
const LONGEST_KEYWORD = 256;
const MOST_BARS = 80;
const EARLIEST = Date.parse("1700-01-01");
const ISO_FORMAT = "strict_date_optional_time";
const SECOND = 1000, MINUTE = 60 * SECOND, HOUR = 60 * MINUTE, DAY = 24 * HOUR;
const INTERVALS = [SECOND, MINUTE].flatMap((unit) => [1, 5, 15, 30].map((times) => times * unit))
  .concat([1, 3, 6, 12].map((times) => times * HOUR), [1, 7, 30, 91, 365].map((times) => times * DAY));

const indexPath = (keyspace: Keyspace) => ELASTIC + path`/${nameOf(keyspace)}`;

/** The fields that are mapped, and those of the first documents, as other APIs write without a mapping. */
export async function listFields(keyspace: Keyspace, signal: AbortSignal): Promise<Field[]> {
  type Capabilities = Record<
    string,
    Record<string, { type: string; aggregatable: boolean; metadata_field: boolean }>
  >;
  const [{ fields }, sample] = await Promise.all([
    get<{ fields: Capabilities }>(`${indexPath(keyspace)}/_field_caps`, { query: { fields: "*" }, signal }),
    listDocuments(keyspace, { limit: SAMPLED_DOCUMENTS }, signal),
  ]);
  const found = new Map<string, Field>();
  const leaves = sample.flatMap(({ json }) => leavesOf(JSON.parse(json ?? "null")));
  for (const [name, seen] of Map.groupBy(leaves, ([name]) => name)) {
    const texts = seen.map(([, value]) => value).filter((value) => typeof value === "string");
    const areMost = ({ length }: string[]) => 2 * length >= seen.length;
    const isDate = areMost(texts.filter((text) => ISO_DATE.test(text)));
    found.set(name, { name, isDate, counted: name, exact: areMost(texts) ? `${name}.keyword` : name });
  }
  const mapped = new Map(Object.entries(fields).map(([name, kinds]) => [name, Object.values(kinds)[0]]));
  for (const [name, { type, aggregatable, metadata_field }] of mapped) {
    if (metadata_field || type === "object" || type === "nested" || name.endsWith(".keyword")) continue;
    const counted = aggregatable ? name : mapped.has(`${name}.keyword`) ? `${name}.keyword` : undefined;
    found.set(name, { name, isDate: type.startsWith("date"), counted, exact: counted ?? name });
  }
  return [...found.values()].slice(0, MOST_FIELDS);
}

function leavesOf(value: unknown, names: string[] = []): [string, unknown][] {
  if (names.length > DEEPEST_FIELD || value === null) return [];
  if (Array.isArray(value)) return leavesOf(value.at(0) ?? null, names);
  if (!isObject(value)) return names.length ? [[names.join("."), value]] : [];
  return Object.entries(value).flatMap(([name, inner]) => leavesOf(inner, [...names, name]));
}

function search<T>({ keyspace, text, time, from, until }: Search, body: Fields, signal: AbortSignal) {
  const must = text.trim() ? [{ query_string: { query: text, default_operator: "AND" } }] : [];
  const [gte, lt] = [from, until].map((end) => end === undefined ? undefined : new Date(end).toISOString());
  const filter = time && (gte || lt) ? [{ range: { [time]: { gte, lt, format: ISO_FORMAT } } }] : [];
  const json = { query: { bool: { must, filter } }, ...body };
  return request<T>("POST", `${indexPath(keyspace)}/_search`, { json, exact: true, signal });
}

async function aggregate<T>(wanted: Search, aggregation: Fields, signal: AbortSignal): Promise<T> {
  const body = { size: 0, track_total_hits: false, aggs: { it: aggregation } };
  return (await search<{ aggregations: { it: T } }>(wanted, body, signal)).aggregations.it;
}

/** With a format, a field that has no mapping sorts as dates rather than as text. */
const byTime = ({ time }: Search, order: "asc" | "desc") =>
  time ? [{ [time]: { order, format: ISO_FORMAT } }] : undefined;

/** The newest first if there is a time field, and otherwise the best. */
export async function findHits(wanted: Search, from: number, size: number, signal: AbortSignal) {
  const highlight = {
    fields: { "*": {} },
    pre_tags: [MARK_START],
    post_tags: [MARK_END],
    number_of_fragments: 2,
  };
  const body = { from, size, sort: byTime(wanted, "desc"), highlight, track_total_hits: true };
  const { hits } = await search<{ hits: { total: { value: number }; hits: Hit[] } }>(wanted, body, signal);
  return { total: hits.total.value, hits: hits.hits };
}

/** The first or last time, in milliseconds. It is found by sorting, which needs no mapping. */
async function endOfTime(wanted: Search, order: "asc" | "desc", signal: AbortSignal) {
  const body = { size: 1, _source: false, track_total_hits: false, sort: byTime(wanted, order) };
  const dated = { ...wanted, from: wanted.from ?? EARLIEST };
  const { hits } = await search<{ hits: { hits: { sort: string[] }[] } }>(dated, body, signal);
  return Date.parse(hits.hits.at(0)?.sort[0] ?? "");
}

/** How many match in each of some equal periods, whose starts and length are in seconds. */
export async function countOverTime(wanted: Search, signal: AbortSignal) {
  const [first, last] = await Promise.all([
    endOfTime(wanted, "asc", signal),
    endOfTime(wanted, "desc", signal),
  ]);
  if (Number.isNaN(last - first)) return null;
  const field = wanted.time, least = (last - first) / MOST_BARS;
  const interval = INTERVALS.find((each) => each >= least) ?? Math.ceil(least / DAY) * DAY;
  const date_histogram = { field, fixed_interval: `${interval / SECOND}s` };
  const { buckets } = await aggregate<{ buckets: { key: number; doc_count: number }[] }>(wanted, {
    date_histogram,
  }, signal);
  return {
    times: buckets.map(({ key }) => key / SECOND),
    counts: buckets.map(({ doc_count }) => doc_count),
    seconds: interval / SECOND,
  };
}

export async function topValues(wanted: Search, { counted }: Field, size: number, signal: AbortSignal) {
  type Terms = {
    sum_other_doc_count: number;
    buckets: { key: unknown; key_as_string?: string; doc_count: number }[];
  };
  const { buckets, sum_other_doc_count: others } = await aggregate<Terms>(wanted, {
    terms: { field: counted, size },
  }, signal);
  const text = (key: unknown) => typeof key === "string" ? key : JSON.stringify(key);
  return {
    others,
    values: buckets.map(({ key, key_as_string, doc_count }) => ({
      text: key_as_string ?? text(key),
      count: doc_count,
    })),
  };
}

/** The words for the search box that find one value of a field. */
export function clauseFor({ name, exact }: Field, value: string): string {
  const field = value.length > LONGEST_KEYWORD ? name : exact;
  return `${field.replace(/[^\p{L}\p{N}_.@]/gu, "\\$&")}:"${value.replace(/["\\]/g, "\\$&")}"`;
}

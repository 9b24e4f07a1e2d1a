/** The flow of data through the server, as nodes and edges with their current figures. */

import {
  type Definition,
  identityOf,
  listFunctions,
  readFunctions,
  type Reading,
  sourceOf,
  targetOf,
  titleOf,
} from "../../api/functions.ts";
import { attachedPipelines, listPipelines, listPolicies } from "../../api/ingest.ts";
import {
  covers,
  fullNameOf,
  type Keyspace,
  keyspaceOf,
  keyspacesOf,
  listBuckets,
  nameOf,
  usageOf,
} from "../../api/keyspaces.ts";
import { listMaterializedViews } from "../../api/materialized.ts";
import { listSubscriptions } from "../../api/streams.ts";
import { isDevelopment, listDesigns, statusOf } from "../../api/views.ts";
import { count, duration, plural, rate } from "../../lib/format.ts";
import { RateMeter } from "../../lib/rates.ts";
import { href } from "../../lib/router.ts";
import { materializedAddress } from "../materialized/views.tsx";
import { subscriptionAddress } from "../streams/subscriptions.tsx";
import { viewAddress } from "../views/views.tsx";

export interface FlowNode {
  id: string;
  kind:
    | "collection"
    | "function"
    | "outbox"
    | "handler"
    | "subscription"
    | "view"
    | "materialized"
    | "pipeline"
    | "policy";
  name: string;
  /** A collection's bucket and scope. */
  within?: string;
  address: string;
  figures: string;
  alarm?: string;
}

export interface FlowEdge {
  from: string;
  to: string;
  /** Data is looked up along it, and sets nothing off. */
  reads?: boolean;
  moving?: boolean;
}

export interface Flow {
  nodes: FlowNode[];
  edges: FlowEdge[];
  buckets: string[];
  totals: Record<"documents" | "writes" | "events" | "backlog" | "deadLetters", number>;
}

export async function readFlow(meter: RateMeter): Promise<Flow> {
  const buckets = await listBuckets(), keyspaces = keyspacesOf(buckets);
  const flow = new FlowReader(keyspaces, meter);
  await flow.addCollections();
  await flow.addProcessing();
  const known = new Set(flow.nodes.map(({ id }) => id));
  const distinct = new Map(flow.edges.map((edge) => [`${edge.from}\n${edge.to}`, edge]));
  const edges = [...distinct.values()].filter(({ from, to }) => known.has(from) && known.has(to));
  const linked = new Set(edges.flatMap(({ from, to }) => [from, to]));
  const nodes = flow.nodes.filter(({ id, kind }) => kind !== "collection" || linked.has(id));
  // Answers arrive in any order, and the layout must not depend on it.
  nodes.sort((one, other) => one.id.localeCompare(other.id));
  edges.sort((one, other) => (one.from + one.to).localeCompare(other.from + other.to));
  return { nodes, edges, buckets: buckets.map(({ name }) => name), totals: flow.totals };
}

/** What follows, reads or writes each collection, without counting their documents. */
export async function readLinks(keyspaces: Keyspace[]): Promise<Pick<Flow, "nodes" | "edges">> {
  const flow = new FlowReader(keyspaces, new RateMeter());
  await flow.addProcessing();
  return flow;
}

export const collectionId = (keyspace: Keyspace) => `collection ${nameOf(keyspace)}`;

function namesOf(keyspace: Keyspace) {
  const { bucket, scope, collection } = keyspace;
  return nameOf(keyspace) === bucket ? { name: bucket } : { name: collection, within: `${bucket}.${scope}` };
}

/** The values of an option, wherever it occurs in a pipeline's nested processors. */
function optionValues(definition: unknown, processor: string, option: string): string[] {
  if (typeof definition !== "object" || definition === null) return [];
  return Object.entries(definition).flatMap(([name, value]) =>
    name === processor && typeof value?.[option] === "string"
      ? [value[option]]
      : optionValues(value, processor, option)
  );
}

class FlowReader {
  readonly nodes: FlowNode[] = [];
  readonly edges: FlowEdge[] = [];
  readonly totals = { documents: 0, writes: 0, events: 0, backlog: 0, deadLetters: 0 };
  readonly #written = new Set<string>();

  constructor(private keyspaces: Keyspace[], private meter: RateMeter) {}

  async addCollections() {
    await Promise.all(this.keyspaces.map(async (keyspace) => {
      const id = collectionId(keyspace), { itemCount, changes } = await usageOf(keyspace);
      const writes = this.meter.read(id, changes);
      if (writes) this.#written.add(id);
      this.totals.documents += itemCount;
      this.totals.writes += writes;
      const figures = `${plural(itemCount, "doc")} · ${rate(writes)}`;
      this.nodes.push({
        id,
        kind: "collection",
        ...namesOf(keyspace),
        address: href("documents", keyspace),
        figures,
      });
    }));
  }

  async addProcessing() {
    await Promise.all([
      this.#addFunctions(),
      this.#addSubscriptions(),
      this.#addViews(),
      this.#addMaterializedViews(),
      this.#addPipelines(),
    ]);
  }

  async #addFunctions() {
    const [definitions, readings] = await Promise.all([listFunctions(), readFunctions()]);
    for (const definition of definitions) {
      const identity = identityOf(definition), name = titleOf(identity), id = `function ${name}`;
      const reading = readings.get(name);
      if (!reading) continue;
      const { state, deadLetters, error, debugging } = reading, backlog = reading.backlog + reading.retries;
      const events = this.meter.read(id, reading.events);
      this.totals.events += events;
      this.totals.backlog += backlog;
      this.totals.deadLetters += deadLetters;
      this.nodes.push({
        id,
        kind: "function",
        name,
        address: href("functions/detail", identity),
        figures: (debugging ? "debugging" : state === "deployed" ? rate(events) : state) +
          (state === "undeployed" ? "" : ` · ${count(backlog)} waiting`),
        alarm: error ? "stopped" : deadLetters ? `${count(deadLetters)} failed` : undefined,
      });
      const sources = this.#covered(sourceOf(definition.depcfg)), moving = events > 0;
      this.edges.push(...sources.map((from) => ({ from, to: id, moving })));
      this.#addOutbox(id, definition, reading);
      const bound = (access: "r" | "rw") =>
        (definition.depcfg.buckets ?? []).filter((binding) => binding.access === access).map(targetOf);
      for (const from of bound("r").flatMap((each) => this.#covered(each))) {
        if (!sources.includes(from)) this.edges.push({ from, to: id, reads: true });
      }
      for (const to of [...bound("rw"), ...reading.queryTargets].flatMap((each) => this.#covered(each))) {
        this.edges.push({ from: id, to, moving: moving && this.#written.has(to) });
      }
    }
  }

  #addOutbox(from: string, { appcode, depcfg }: Definition, { identity, sends }: Reading) {
    const { waiting, lagSeconds, accepted, failedAttempts, givenUp } = sends;
    if (!(waiting + accepted + givenUp) && !appcode.includes("tidemill.send(")) return;
    const id = `outbox of ${from}`, sent = this.meter.read(id, accepted);
    const isFailing = waiting > 0 && !sent && failedAttempts > 0;
    this.totals.backlog += waiting;
    this.nodes.push({
      id,
      kind: "outbox",
      name: depcfg.curl?.map(({ value }) => value).join(", ") || "no URL alias",
      address: href("functions/detail", { ...identity, tab: "outbox" }),
      figures: `${count(accepted)} sent · ${count(waiting)} waiting`,
      alarm: isFailing ? `${duration(lagSeconds)} late` : givenUp ? `${count(givenUp)} given up` : undefined,
    });
    this.edges.push({ from, to: id, moving: sent > 0 });
  }

  async #addSubscriptions() {
    for (const subscription of await listSubscriptions()) {
      const { name, handler, state, backlog, handled = 0, dead_letters: failed = 0 } = subscription;
      const from = collectionId(subscription.keyspace), id = `subscription ${from} ${name}`;
      const events = this.meter.read(id, handled), doing = state === "running" ? rate(events) : state;
      this.totals.events += events;
      this.totals.backlog += backlog;
      this.totals.deadLetters += failed;
      this.nodes.push({
        id,
        kind: handler ? "handler" : "subscription",
        name,
        address: subscriptionAddress(subscription),
        figures: `${handler ? `${doing} · ` : ""}${count(backlog)} waiting`,
        alarm: failed ? `${count(failed)} failed` : undefined,
      });
      this.edges.push({ from, to: id, moving: events > 0 });
    }
  }

  async #addViews() {
    const published = (await listDesigns()).filter(({ name }) => !isDevelopment(name));
    await Promise.all(published.map(async (design) => {
      const from = collectionId(design);
      for (const [view, { rows, backlog, failures, error }] of await statusOf(design, design.name)) {
        const name = `${design.name}/${view}`, id = `view ${from} ${name}`;
        this.totals.backlog += backlog;
        this.nodes.push({
          id,
          kind: "view",
          name,
          address: viewAddress(design, design.name, view),
          figures: `${plural(rows, "row")} · ${count(backlog)} waiting`,
          alarm: error ? "stuck" : failures.count ? `${count(failures.count)} failed` : undefined,
        });
        this.edges.push({ from, to: id, moving: backlog > 0 || this.#written.has(from) });
      }
    }));
  }

  /** A view is a collection, and so takes the place of that one's node. */
  async #addMaterializedViews() {
    for (const view of await listMaterializedViews()) {
      const { state, lag, failures, error, pipeline } = view, id = collectionId(view);
      const counted = this.nodes.findIndex((node) => node.id === id);
      if (counted >= 0) this.nodes.splice(counted, 1);
      this.totals.backlog += lag;
      this.nodes.push({
        id,
        kind: "materialized",
        ...namesOf(view),
        address: materializedAddress(view),
        figures: `${state} · ${count(lag)} waiting`,
        alarm: error ? "stuck" : failures ? `${count(failures)} failed` : undefined,
      });
      for (const from of view.sources.map(keyspaceOf).map(collectionId)) {
        this.edges.push({ from, to: id, moving: lag > 0 || this.#written.has(from) });
      }
      if (pipeline) this.edges.push({ from: `pipeline ${pipeline}`, to: id, reads: true });
    }
  }

  async #addPipelines() {
    const [pipelines, attached, policies] = await Promise.all([
      listPipelines(),
      attachedPipelines(),
      listPolicies(),
    ]);
    for (const { name, kind, indices, live } of policies) {
      const id = `policy ${name}`, figures = `${kind} · ${live ? "live" : "snapshot"}`;
      this.nodes.push({ id, kind: "policy", name, address: href("policies"), figures });
      this.edges.push(
        ...indices.flatMap((index) => this.#named(index)).map((from) => ({ from, to: id, reads: !live })),
      );
    }
    for (const { name, definition, count: total, failed } of pipelines) {
      const id = `pipeline ${name}`, documents = this.meter.read(id, total), moving = documents > 0;
      this.nodes.push({
        id,
        kind: "pipeline",
        name,
        address: href("pipelines/detail", { name }),
        figures: `${plural(total, "doc")} · ${rate(documents)}`,
        alarm: failed ? `${count(failed)} failed` : undefined,
      });
      const targets = [...attached].filter(([, both]) => Object.values(both).includes(name));
      this.edges.push(
        ...targets.map(([index]) => ({ from: id, to: `collection ${index}`, moving })),
        ...optionValues(definition, "pipeline", "name").map((other) => ({
          from: id,
          to: `pipeline ${other}`,
          moving,
        })),
        ...optionValues(definition, "enrich", "policy_name").map((policy) => ({
          from: `policy ${policy}`,
          to: id,
          reads: true,
        })),
      );
    }
  }

  /** The collections that an index's name, with any wildcards, or a keyspace's full name stands for. */
  #named(name: string): string[] {
    const pattern = new RegExp(`^${name.split("*").map((part) => part.replace(/\W/g, "\\$&")).join(".*")}$`);
    return this.keyspaces.filter((each) => pattern.test(nameOf(each)) || name === fullNameOf(each)).map(
      collectionId,
    );
  }

  #covered(pattern: Keyspace): string[] {
    return this.keyspaces.filter((keyspace) => covers(pattern, keyspace)).map(collectionId);
  }
}

/** A small shop that shows each kind of processing at work. It is made through the same APIs as anything else. */

import { asSource, asTarget, deployInPlace, readFunctions, takeStep } from "../../api/functions.ts";
import { runImport } from "../../api/imports.ts";
import * as ingest from "../../api/ingest.ts";
import * as keyspaces from "../../api/keyspaces.ts";
import { type Keyspace, nameOf } from "../../api/keyspaces.ts";
import { openDesign } from "../../api/views.ts";
import type { FlowNode } from "./graph.ts";

export const EXAMPLE_BUCKET = "demo";

const [PRODUCTS, ORDERS, CUSTOMERS, REMINDERS] = ["products", "orders", "customers", "reminders"]
  .map((collection) => ({ bucket: EXAMPLE_BUCKET, scope: "shop", collection }));

const CATALOG = [
  { sku: "flour", category: "baking", price: 4 },
  { sku: "yeast", category: "baking", price: 2 },
  { sku: "oats", category: "breakfast", price: 3 },
  { sku: "honey", category: "breakfast", price: 9 },
  { sku: "apron", category: "kitchen", price: 24 },
];
const CUSTOMER_COUNT = 200;

const PROFILES = `// Keeps a profile of each customer. An invocation is a transaction,
// so two orders at once cannot overwrite each other's change.
function OnUpdate(order, meta) {
  const profile = customers[order.customer] ?? { bought: {}, largest: 0 };
  profile.bought[order.sku] = true;
  profile.largest = Math.max(profile.largest, order.total);
  customers[order.customer] = profile;
}
`;

const REMIND = `// Writes a reminder if an order is unpaid after half a minute.
function OnUpdate(order, meta) {
  const due = new Date(Date.now() + 30_000);
  if (!order.paid) createTimer(remind, due, meta.id, { id: meta.id });
}

function remind({ id }) {
  const order = orders[id];
  if (!order || order.paid) return;
  reminders[id] = { customer: order.customer, due: order.total };
  log("reminded", order.customer);
}
`;

const POLICY = "demo-products", PIPELINE = "demo-pricing", DESIGN = "sales";

const FUNCTIONS = [
  ["customer_profiles", "Notes what each customer buys", PROFILES, CUSTOMERS],
  ["payment_reminders", "Chases unpaid orders with a timer", REMIND, REMINDERS],
] as const;

export function isWhole(nodes: FlowNode[]): boolean {
  const parts = [
    ORDERS.collection,
    POLICY,
    PIPELINE,
    `${DESIGN}/by_product`,
    ...FUNCTIONS.map(([name]) => name),
  ];
  return parts.every((part) => nodes.some(({ name }) => name === part));
}

/** Makes only what is missing. So it can be tried again, and it leaves what the user has changed. */
export async function loadExample() {
  await addCollections();
  await store(PRODUCTS, CATALOG, "sku");
  await addPricing();

  const design = await openDesign(ORDERS, DESIGN);
  const map = "function (order) {\n  emit([order.product.category, order.sku], order.total);\n}";
  await design.write({
    ...design.value,
    views: { by_product: { map, reduce: "_sum" }, ...design.value?.views },
  });

  const readings = await readFunctions();
  for (const [name, description, code, target] of FUNCTIONS) {
    const state = readings.get(name)?.state;
    if (!state) await deploy(name, description, code, target);
    else if (state === "undeployed") await takeStep({ name }, "deploy");
  }
}

async function addCollections() {
  const bucket = (await keyspaces.listBuckets()).find(({ name }) => name === EXAMPLE_BUCKET);
  if (!bucket) await keyspaces.createBucket({ name: EXAMPLE_BUCKET, maxTTL: 0, flushEnabled: true });
  const scope = bucket?.scopes.find(({ name }) => name === ORDERS.scope);
  if (!scope) await keyspaces.createScope(EXAMPLE_BUCKET, ORDERS.scope);
  for (const keyspace of [ORDERS, PRODUCTS, CUSTOMERS, REMINDERS]) {
    if (!scope?.collections.some(({ name }) => name === keyspace.collection)) {
      await keyspaces.createCollection(keyspace);
    }
  }
}

async function addPricing() {
  if (!(await ingest.policyStatuses()).has(POLICY)) {
    const fields = { match_field: "sku", enrich_fields: ["category", "price"] };
    await ingest.putPolicy({
      name: POLICY,
      kind: "match",
      live: true,
      indices: [nameOf(PRODUCTS)],
      ...fields,
    }, null);
  }
  if (!(await ingest.listPipelines()).some(({ name }) => name === PIPELINE)) {
    const description = "Looks up each order's product, and works out its total";
    const processors = [
      { enrich: { policy_name: POLICY, field: "sku", target_field: "product" } },
      { script: { source: "ctx.total = ctx.quantity * ctx.product.price" } },
    ];
    await ingest.putPipeline(PIPELINE, { description, processors }, null);
  }
  const attached = (await ingest.attachedPipelines()).get(nameOf(ORDERS))?.default;
  if (!attached) await ingest.setDefaultPipeline(nameOf(ORDERS), PIPELINE);
}

export function placeOrders(count: number) {
  const below = (limit: number) => Math.floor(Math.random() * limit);
  const orders = Array.from({ length: count }, () => ({
    customer: `customer-${1 + below(CUSTOMER_COUNT)}`,
    sku: CATALOG[below(CATALOG.length)].sku,
    quantity: 1 + below(5),
    paid: below(10) > 0,
  }));
  return store(ORDERS, orders);
}

const deploy = (appname: string, description: string, appcode: string, target: Keyspace) =>
  deployInPlace({
    appname,
    appcode,
    settings: { description },
    depcfg: {
      ...asSource(ORDERS),
      buckets: [
        { alias: ORDERS.collection, access: "r", ...asTarget(ORDERS) },
        { alias: target.collection, access: "rw", ...asTarget(target) },
      ],
    },
  }, null);

async function store(keyspace: Keyspace, documents: object[], key?: string) {
  const file = new File([JSON.stringify(documents)], "example.json");
  for await (const events of runImport({ file, keyspace, reading: { key }, existing: "keep" })) {
    for (const event of events) if ("reason" in event) throw new Error(event.reason);
  }
}

/** A small shop that shows each kind of processing at work. It is made through the same APIs as anything else. */

import { asSource, asTarget, deployInPlace } from "../../api/functions.ts";
import { runImport } from "../../api/imports.ts";
import { executePolicy, putPipeline, putPolicy, setDefaultPipeline } from "../../api/ingest.ts";
import { createBucket, createCollection, createScope, type Keyspace, nameOf } from "../../api/keyspaces.ts";
import { putDesign } from "../../api/views.ts";

export const EXAMPLE_BUCKET = "demo";

export const [PRODUCTS, ORDERS, CUSTOMERS, REMINDERS] = ["products", "orders", "customers", "reminders"]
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

export async function loadExample() {
  await createBucket({ name: EXAMPLE_BUCKET, maxTTL: 0, flushEnabled: true });
  await createScope(EXAMPLE_BUCKET, ORDERS.scope);
  for (const keyspace of [ORDERS, PRODUCTS, CUSTOMERS, REMINDERS]) await createCollection(keyspace);
  await store(PRODUCTS, CATALOG, "sku");

  const policy = { indices: [nameOf(PRODUCTS)], match_field: "sku", enrich_fields: ["category", "price"] };
  await putPolicy({ name: "demo-products", kind: "match", live: true, ...policy }, true);
  await executePolicy("demo-products");
  await putPipeline("demo-pricing", {
    description: "Looks up each order's product, and works out its total",
    processors: [
      { enrich: { policy_name: "demo-products", field: "sku", target_field: "product" } },
      { script: { source: "ctx.total = ctx.quantity * ctx.product.price" } },
    ],
  });
  await setDefaultPipeline(nameOf(ORDERS), "demo-pricing");

  const map = "function (order) {\n  emit([order.product.category, order.sku], order.total);\n}";
  await putDesign(ORDERS, "sales", { views: { by_product: { map, reduce: "_sum" } } });

  await deploy("customer_profiles", "Notes what each customer buys", PROFILES, CUSTOMERS);
  await deploy("payment_reminders", "Chases unpaid orders with a timer", REMIND, REMINDERS);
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
  });

async function store(keyspace: Keyspace, documents: object[], key?: string) {
  const file = new File([JSON.stringify(documents)], "example.json");
  for await (const events of runImport({ file, keyspace, reading: { key } })) {
    for (const event of events) if ("reason" in event) throw new Error(event.reason);
  }
}

/** Buckets, scopes and collections. */

import { get, path, request } from "./http.ts";

export const DEFAULT = "_default";
export const ANY = "*";

export interface Keyspace {
  bucket: string;
  scope: string;
  collection: string;
}

export interface Bucket {
  name: string;
  maxTTL: number;
  flushEnabled: boolean;
  scopes: { name: string; collections: { name: string; maxTTL: number }[] }[];
}

export type BucketSettings = Pick<Bucket, "name" | "maxTTL" | "flushEnabled">;

export interface Usage {
  itemCount: number;
  changes: number;
}

const BUCKETS = "/pools/default/buckets";
const bucketPath = (bucket: string) => BUCKETS + path`/${bucket}`;
const scopePath = (bucket: string, scope: string) => bucketPath(bucket) + path`/scopes/${scope}`;

export const collectionPath = ({ bucket, scope, collection }: Keyspace) =>
  scopePath(bucket, scope) + path`/collections/${collection}`;

export const keyspaceIn = ({ bucket, scope, collection }: Partial<Keyspace>): Keyspace => ({
  bucket: bucket ?? "",
  scope: scope || DEFAULT,
  collection: collection || DEFAULT,
});

/** From a full name as the server writes it, with backticks around a bucket's name that has dots. */
export function keyspaceOf(name: string): Keyspace {
  const [bucket, scope, collection] = name.match(/(?<=^`)[^`]+|[^.`]+/g)!;
  return keyspaceIn({ bucket, scope, collection });
}

const partsOf = ({ bucket, scope, collection }: Keyspace) =>
  scope === DEFAULT && collection === DEFAULT ? [bucket] : [bucket, scope, collection];

/** What people call it, which is also its name as an index of the Elasticsearch API. */
export const nameOf = (keyspace: Keyspace) => partsOf(keyspace).join(".");

export const fullNameOf = ({ bucket, scope, collection }: Keyspace) => `${bucket}.${scope}.${collection}`;

export const quoted = (name: string) => "`" + name.replaceAll("\\", "\\\\").replaceAll("`", "``") + "`";

export const sqlNameOf = (keyspace: Keyspace) => partsOf(keyspace).map(quoted).join(".");

export const covers = (pattern: Keyspace, keyspace: Keyspace) =>
  (["bucket", "scope", "collection"] as const).every((part) => [ANY, keyspace[part]].includes(pattern[part]));

export const keyspacesOf = (buckets: Bucket[]): Keyspace[] =>
  buckets.flatMap((bucket) =>
    bucket.scopes.flatMap((scope) =>
      scope.collections.map(({ name }) => ({ bucket: bucket.name, scope: scope.name, collection: name }))
    )
  );

/** Where to start when nothing is chosen. Someone who made a collection keeps their data there. */
export function firstKeyspace(buckets: Bucket[]): Keyspace {
  const all = keyspacesOf(buckets);
  return all.find(({ collection }) => collection !== DEFAULT) ?? all[0] ?? keyspaceIn({});
}

/**
 * Where documents go if a user names a place for them, and a hint that says so. `bucket.scope` of a bucket
 * that exists means a collection there, named `otherwise`.
 */
export function destination(name: string, buckets: Bucket[], otherwise: string) {
  const known = keyspacesOf(buckets), parts = name.split(".");
  const isScope = parts.length === 2 && buckets.some((bucket) => bucket.name === parts[0]);
  const [bucket, scope, collection] = parts.length === 3 || isScope ? [...parts, otherwise] : [name];
  const keyspace = known.find((each) => nameOf(each) === name) ?? keyspaceIn({ bucket, scope, collection });
  const exists = known.some((each) => covers(keyspace, each)), level = scope ? "collection" : "bucket";
  const hint = exists ? `${nameOf(keyspace)} exists already.` : `A new ${level}, ${nameOf(keyspace)}.`;
  return { keyspace, exists, hint: name ? hint : "A bucket, or bucket.scope.collection." };
}

export async function listBuckets(): Promise<Bucket[]> {
  const listed = await get<{ name: string; maxTTL: number; controllers: { flush?: string } }[]>(BUCKETS);
  return await Promise.all(listed.map(async ({ name, maxTTL, controllers }) => {
    const { scopes } = await get<Pick<Bucket, "scopes">>(`${bucketPath(name)}/scopes`);
    return { name, maxTTL, flushEnabled: "flush" in controllers, scopes };
  }));
}

export const usageOf = (keyspace: Keyspace) => get<Usage>(collectionPath(keyspace));

export const createBucket = (form: BucketSettings) => request("POST", BUCKETS, { form });

export const updateBucket = (form: BucketSettings) => request("POST", bucketPath(form.name), { form });

export const flushBucket = (name: string) => request("POST", `${bucketPath(name)}/controller/doFlush`);

export const dropBucket = (name: string) => request("DELETE", bucketPath(name));

export const createScope = (bucket: string, name: string) =>
  request("POST", `${bucketPath(bucket)}/scopes`, { form: { name } });

export const dropScope = (bucket: string, name: string) => request("DELETE", scopePath(bucket, name));

export const createCollection = ({ bucket, scope, collection }: Keyspace, maxTTL = 0) =>
  request("POST", `${scopePath(bucket, scope)}/collections`, { form: { name: collection, maxTTL } });

export const updateCollection = (keyspace: Keyspace, maxTTL: number) =>
  request("PATCH", collectionPath(keyspace), { form: { maxTTL } });

export const dropCollection = (keyspace: Keyspace) => request("DELETE", collectionPath(keyspace));

/** The frame of a screen about one collection, which its address names. */

import type { ComponentChildren } from "preact";
import { type Bucket, firstKeyspace, type Keyspace, keyspaceIn, listBuckets } from "../api/keyspaces.ts";
import { useLoad } from "../lib/hooks.ts";
import type { Params } from "../lib/router.ts";
import { Await, Page } from "../ui/layout.tsx";
import { NoBuckets } from "./buckets/buckets.tsx";

export interface Chosen {
  buckets: Bucket[];
  keyspace: Keyspace;
  params: Params;
}

export function CollectionScreen(
  { title, params, children }: {
    title: string;
    params: Params;
    children: (chosen: Chosen) => ComponentChildren;
  },
) {
  const loaded = useLoad(listBuckets, []), buckets = loaded.data ?? [];
  const keyspace = params.bucket ? keyspaceIn(params) : firstKeyspace(buckets);
  if (keyspace.bucket) return <>{children({ buckets, keyspace, params })}</>;
  return (
    <Page title={title}>
      <Await loaded={loaded}>{NoBuckets}</Await>
    </Page>
  );
}

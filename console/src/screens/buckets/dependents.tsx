/** What would be affected if some collections were dropped. */

import { covers, type Keyspace, keyspacesOf, listBuckets, nameOf } from "../../api/keyspaces.ts";
import { listIndexes } from "../../api/query.ts";
import { isDevelopment, listDesigns } from "../../api/views.ts";
import { useLoad } from "../../lib/hooks.ts";
import { Await, Badge } from "../../ui/layout.tsx";
import { collectionId, readLinks } from "../overview/graph.ts";
import { KINDS } from "../overview/legend.tsx";

type Dependent = [kind: string, name: string, relation: string];

async function dependentsOf(pattern: Keyspace): Promise<Dependent[]> {
  const all = keyspacesOf(await listBuckets());
  const [{ nodes, edges }, indexes, designs] = await Promise.all([
    readLinks(all),
    listIndexes(),
    listDesigns(),
  ]);
  const found: Dependent[] = [];
  for (const keyspace of all.filter((each) => covers(pattern, each))) {
    const id = collectionId(keyspace), name = nameOf(keyspace);
    for (const node of nodes.filter((node) => node.id !== id)) {
      const reading = edges.find(({ from, to }) => from === id && to === node.id);
      const writes = node.kind !== "materialized" &&
        edges.some(({ from, to, reads }) => from === node.id && to === id && !reads);
      const verbs = [reading && (reading.reads ? "reads" : "follows"), writes && "writes to"].filter(Boolean);
      if (verbs.length) found.push([KINDS[node.kind][0], node.name, `${verbs.join(" and ")} ${name}`]);
    }
    for (const design of designs.filter((each) => isDevelopment(each.name) && covers(keyspace, each))) {
      found.push(["design document", design.name, `is on ${name}`]);
    }
    for (const index of indexes.filter((each) => covers(keyspace, each.keyspace))) {
      found.push(["index", index.name, `is on ${name}`]);
    }
  }
  return found;
}

export const Dependents = ({ of }: { of: Keyspace }) => (
  <Await loaded={useLoad(() => dependentsOf(of), [])}>
    {(found) =>
      found.length
        ? (
          <>
            <p>
              These depend on it. A function that follows it is undeployed, and a materialized view must be
              dropped first.
            </p>
            <ul class="items" aria-label="Dependents">
              {found.map(([kind, name, relation], index) => (
                <li key={index}>
                  <Badge>{kind}</Badge> <strong>{name}</strong> <small>{relation}</small>
                </li>
              ))}
            </ul>
          </>
        )
        : <p class="muted">Nothing else on this server depends on it.</p>}
  </Await>
);

/** The nodes that share the store, and the partitions that each works on. */

import { get } from "../api/http.ts";
import { count } from "../lib/format.ts";
import { SLOW_MS, useLoad } from "../lib/hooks.ts";
import { Await, Badge, Card, Figures, Notice, Page } from "../ui/layout.tsx";
import { Table } from "../ui/table.tsx";

interface Cluster {
  store: string;
  partitions: number;
  nodes: { host: string; port: number; partitions: number[]; this_node: boolean; alive: boolean }[];
}

export const NodesScreen = () => (
  <Page title="Nodes">
    <Await loaded={useLoad(() => get<Cluster>("/tidemill/nodes"), [], SLOW_MS)}>
      {(cluster) => <Nodes {...cluster} />}
    </Await>
  </Page>
);

function Nodes({ store, partitions, nodes }: Cluster) {
  const alive = nodes.filter((node) => node.alive);
  const covered = new Set(alive.flatMap((node) => node.partitions)).size;
  return (
    <>
      <Figures
        figures={[
          ["Store", store],
          ["Nodes up", `${alive.length} of ${nodes.length}`, alive.length < nodes.length],
          ["Partitions worked on", `${covered} of ${partitions}`, covered < partitions],
        ]}
      />
      <Card>
        <Table
          rows={nodes}
          columns={[
            ["Node", (node) => <>{node.host}:{node.port} {node.this_node && <Badge>this node</Badge>}</>],
            ["State", ({ alive }) => <Badge tone={alive ? "good" : "bad"}>{alive ? "up" : "silent"}</Badge>],
            ["Share", (node) => count(node.partitions.length), "number"],
            ["Partitions", (node) => <code>{node.partitions.join(" ")}</code>, "wide"],
          ]}
        />
      </Card>
      {store === "embedded" && (
        <Notice>
          The embedded store has one node. To run several, start each with{" "}
          <code>tidemill serve --store postgresql://…</code>
        </Notice>
      )}
    </>
  );
}

/** The first screen: a live picture of the server, or a welcome if it is new. */

import { Play, Square, Waypoints } from "lucide-preact";
import { useMemo, useState } from "preact/hooks";
import { count, short } from "../../lib/format.ts";
import { LIVE_MS, useAction, useLoad } from "../../lib/hooks.ts";
import { RateMeter } from "../../lib/rates.ts";
import { href } from "../../lib/router.ts";
import { Button } from "../../ui/controls.tsx";
import { Await, Card, Empty, Figures, Page, Problem } from "../../ui/layout.tsx";
import { Diagram } from "./diagram.tsx";
import { EXAMPLE_BUCKET, isWhole, loadExample, placeOrders } from "./example.ts";
import { type Flow, readFlow } from "./graph.ts";
import { Legend } from "./legend.tsx";

const ORDERS_AT_ONCE = 50, ORDER_EVERY_MS = 300;

export function OverviewScreen() {
  const meter = useMemo(() => new RateMeter(), []), flow = useLoad(() => readFlow(meter), [], LIVE_MS);
  const [ordering, setOrdering] = useState(false), loading = useAction();
  const orders = useLoad(
    async () => ordering && await placeOrders(ORDERS_AT_ONCE),
    [ordering],
    ORDER_EVERY_MS,
  );
  const load = () =>
    loading.run(async () => {
      await loadExample();
      setOrdering(true);
      flow.reload();
    });

  const isBegun = flow.data?.buckets.includes(EXAMPLE_BUCKET),
    isLoaded = isBegun && isWhole(flow.data!.nodes);
  const loadButton = <Button kind="primary" disabled={loading.busy} onClick={load}>Load the Example</Button>;
  const traffic = !isLoaded || loading.error || loading.busy ? isBegun && loadButton : (
    <Button
      icon={ordering ? Square : Play}
      onClick={() => setOrdering(!ordering)}
    >
      {ordering ? "Stop Example Orders" : "Send Example Orders"}
    </Button>
  );
  const welcome = (
    <Card>
      <Empty
        icon={Waypoints}
        title="Welcome to Tidemill"
        action={
          <>
            {loadButton}
            <a class="button" href={href("import")}>Import a File</a>
            <a class="button" href={href("buckets")}>Start with a Bucket</a>
          </>
        }
      >
        Here a write can run a function, set a timer, update a view or pass through a pipeline. The example is
        a small shop that does all four, in a bucket named {EXAMPLE_BUCKET}.
      </Empty>
    </Card>
  );
  return (
    <Page title="Overview" actions={traffic}>
      <Problem error={loading.error ?? orders.error} />
      <Await loaded={flow}>{(flow) => flow.buckets.length ? <Picture {...flow} /> : welcome}</Await>
    </Page>
  );
}

function Picture(flow: Flow) {
  const { documents, writes, events, backlog, deadLetters } = flow.totals;
  return (
    <>
      <Figures
        figures={[
          ["Documents", count(documents)],
          ["Writes a second", short(Math.round(writes))],
          ["Events a second", short(Math.round(events))],
          ["Backlog", count(backlog)],
          ["Dead letters", count(deadLetters), deadLetters > 0],
        ]}
      />
      <Card title="Data flow">
        {flow.nodes.length
          ? (
            <>
              <Diagram {...flow} />
              <Legend nodes={flow.nodes} />
            </>
          )
          : (
            <Empty
              icon={Waypoints}
              title="Nothing follows the data yet"
              action={<a class="button" href={href("functions")}>Go to Functions</a>}
            >
              Functions, published views and pipelines appear here, with the collections that they read and
              write.
            </Empty>
          )}
      </Card>
    </>
  );
}

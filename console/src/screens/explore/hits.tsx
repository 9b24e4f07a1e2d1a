/** The documents that a search finds, with the words that matched marked. */

import { ChevronLeft, ChevronRight, SearchX } from "lucide-preact";
import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import { findHits, type Hit, MARK_END, MARK_START, type Search } from "../../api/search.ts";
import { count, plural } from "../../lib/format.ts";
import { useLoad } from "../../lib/hooks.ts";
import { href } from "../../lib/router.ts";
import { Button } from "../../ui/controls.tsx";
import { Await, Card, Empty, Problem } from "../../ui/layout.tsx";
import { JsonText } from "../../ui/table.tsx";

const PAGE_SIZE = 25;
/** An index's usual `max_result_window`. */
const MOST_REACHED = 10_000;
const MARKED = new RegExp(`${MARK_START}([^]*?)${MARK_END}`);

interface Props {
  search: Search;
  /** The search box holds another search by now, so an error in this one is of no use. */
  quiet: boolean;
  /** Summaries of the search, which are shown once it has proved sound. */
  children: ComponentChildren;
}

export function Hits({ search, quiet, children }: Props) {
  const [start, setStart] = useState(0),
    page = useLoad((signal) => findHits(search, start, PAGE_SIZE, signal), [start]);
  const [total, setTotal] = useState<number>();
  if (page.data && page.data.total !== total) setTotal(page.data.total);
  if (total === undefined) {
    return page.error
      ? <Problem error={quiet ? null : page.error} />
      : <p class="loading" role="status">Searching…</p>;
  }
  const end = Math.min(total, start + PAGE_SIZE);
  return (
    <>
      <div class="summaries">{children}</div>
      <Card title={plural(total, "hit")}>
        <Await loaded={page}>
          {({ hits }) => (
            <ol class="steps hits" aria-label="Hits">
              {hits.map((hit) => <Found key={hit._id} hit={hit} search={search} />)}
            </ol>
          )}
        </Await>
        {!total && <Empty icon={SearchX} title="Nothing matches">Try fewer words, or a longer period.</Empty>}
        <div class="pager" hidden={total <= PAGE_SIZE}>
          <span>{count(start + 1)} to {count(end)}</span>
          <Button icon={ChevronLeft} repeatable disabled={!start} onClick={() => setStart(start - PAGE_SIZE)}>
            Previous
          </Button>
          <Button
            icon={ChevronRight}
            repeatable
            disabled={end >= Math.min(total, MOST_REACHED)}
            onClick={() => setStart(end)}
          >
            Next
          </Button>
        </div>
      </Card>
    </>
  );
}

function Found({ hit: { _id: id, _source, highlight = {} }, search }: { hit: Hit; search: Search }) {
  const passages = new Map(
    Object.entries(highlight).map(([name, fragments]) => [name.replace(/\.keyword$/, ""), fragments]),
  );
  return (
    <li>
      <a href={href("documents", { ...search.keyspace, id })}>{id}</a>
      {[...passages].map(([name, fragments]) => (
        <p key={name}>
          <small>{name}</small>{" "}
          {fragments.join(" … ").split(MARKED).map((part, index) =>
            index % 2 ? <mark key={index}>{part}</mark> : part
          )}
        </p>
      ))}
      <JsonText text={JSON.stringify(_source)} />
    </li>
  );
}

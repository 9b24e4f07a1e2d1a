/** Browsing and filtering a collection's documents. */

import { ChevronLeft, ChevronRight, Download, FileBraces, Plus, Trash2 } from "lucide-preact";
import { useRef, useState } from "preact/hooks";
import { deleteDocument, exportDocuments, listDocuments, type Listed } from "../../api/documents.ts";
import {
  type Bucket,
  firstKeyspace,
  type Keyspace,
  keyspaceIn,
  listBuckets,
  nameOf,
  usageOf,
} from "../../api/keyspaces.ts";
import { download } from "../../lib/download.ts";
import { fromNow, plural } from "../../lib/format.ts";
import { SLOW_MS, useAction, useFields, useLoad } from "../../lib/hooks.ts";
import { href, navigate, type Params, setParams } from "../../lib/router.ts";
import type { ScreenProps } from "../props.ts";
import { Button, Form, IconButton, SelectField, TextField } from "../../ui/controls.tsx";
import { confirmThen, openDialog } from "../../ui/dialog.tsx";
import { KeyspacePicker } from "../../ui/keyspace_picker.tsx";
import { Await, Badge, Card, Empty, Page, Problem } from "../../ui/layout.tsx";
import { JsonText, Table } from "../../ui/table.tsx";
import { NoBuckets } from "../buckets/buckets.tsx";
import { DocumentDialog, StoredDocumentDialog } from "./editor.tsx";

const PAGE_SIZES = ["1", "10", "25", "100", "500"], USUAL_PAGE_SIZE = "25";

export function DocumentsScreen({ params }: ScreenProps) {
  const buckets = useLoad(listBuckets, []);
  const keyspace = params.bucket ? keyspaceIn(params) : firstKeyspace(buckets.data ?? []);
  if (!keyspace.bucket) {
    return (
      <Page title="Documents">
        <Await loaded={buckets}>{NoBuckets}</Await>
      </Page>
    );
  }
  const key = JSON.stringify([keyspace, params.prefix, params.where]);
  return <Browser key={key} buckets={buckets.data ?? []} keyspace={keyspace} params={params} />;
}

function Browser({ buckets, keyspace, params }: { buckets: Bucket[]; keyspace: Keyspace; params: Params }) {
  const { prefix, where, from, size = USUAL_PAGE_SIZE, id } = params, limit = Number(size);
  const [filter, setFilter] = useFields({ prefix, where });
  const [earlierStarts, setEarlierStarts] = useState<(string | undefined)[]>([]);
  const page = useLoad(
    (signal) => listDocuments(keyspace, { prefix, where, from, limit: limit + 1 }, signal),
    [from, limit],
    where ? undefined : SLOW_MS, // a condition may take a scan, which is not repeated unasked
  );
  // Counting millions takes longer than reading a page, so it waits until the first page is shown.
  const shown = useRef(false), exporting = useAction();
  shown.current ||= !!page.data;
  const usage = useLoad(async () => shown.current ? await usageOf(keyspace) : null, [shown.current], SLOW_MS);
  const next = page.data?.[limit]?.id;

  function reload() {
    page.reload();
    usage.reload();
  }
  function turn(start: string | undefined, earlier: typeof earlierStarts) {
    setEarlierStarts(earlier);
    setParams({ ...keyspace, from: start });
  }
  function applyFilter() {
    setParams({ ...keyspace, ...filter, from: undefined });
    reload();
  }
  function closeDocument() {
    setParams({ id: undefined }, { replace: true });
    reload();
  }
  const add = () =>
    openDialog((close) => <DocumentDialog keyspace={keyspace} onClose={close} />).then(reload);
  const remove = ({ id }: Listed) =>
    confirmThen({
      verb: "Delete Document",
      consequence: `${id} is deleted for good.`,
      action: () => deleteDocument(keyspace, id),
    }).then(reload);
  const exportAll = async () => download(`${nameOf(keyspace)}.jsonl`, await exportDocuments(keyspace));

  const actions = (
    <>
      <Button icon={Download} disabled={exporting.busy} onClick={() => exporting.run(exportAll)}>
        Export
      </Button>
      <Button kind="primary" icon={Plus} onClick={add}>Add Document</Button>
    </>
  );
  const importLink = <a class="button" href={href("import", keyspace)}>Import a File</a>;
  const empty = prefix || where || from
    ? <Empty title="No documents match">Change the filter, or clear it to see them all.</Empty>
    : (
      <Empty icon={FileBraces} title="No documents yet" action={importLink}>
        Add a document to {nameOf(keyspace)}, or import a CSV or JSON file.
      </Empty>
    );
  return (
    <Page title="Documents" actions={actions}>
      <Form class="row" onSubmit={applyFilter}>
        <KeyspacePicker
          label="Keyspace"
          buckets={buckets}
          value={keyspace}
          onChange={(chosen) => navigate(href("documents", chosen))}
        />
        <TextField
          label="ID starts with"
          value={filter.prefix}
          onChange={(prefix) => setFilter({ prefix })}
        />
        <TextField
          label="SQL++ condition"
          class="mono"
          placeholder="total > 100"
          value={filter.where}
          onChange={(where) => setFilter({ where })}
        />
        <Button type="submit">Filter</Button>
      </Form>
      <Problem error={exporting.error} />
      <Card>
        <Await loaded={page}>
          {(rows) => (
            <Table
              rows={rows.slice(0, limit)}
              rowKey={({ id }) => id}
              empty={empty}
              columns={[
                ["ID", ({ id }) => <a href={href("documents", { ...params, ...keyspace, id })}>{id}</a>],
                ["Content", ({ json }) => json ? <JsonText text={json} /> : <Badge>binary</Badge>, "wide"],
                [
                  "Expires",
                  ({ expiration }) => expiration ? fromNow(expiration) : <span class="muted">Never</span>,
                ],
                ["Actions", (row) => (
                  <IconButton
                    label="Delete"
                    icon={Trash2}
                    onClick={() => remove(row)}
                  />
                ), "buttons"],
              ]}
            />
          )}
        </Await>
        <div class="pager">
          <span>{usage.data && `${plural(usage.data.itemCount, "document")} in the collection`}</span>
          <SelectField
            bare
            label="Page size"
            options={PAGE_SIZES.map((size) => [size, `${size} a page`] as const)}
            value={size}
            onChange={(size) => setParams({ size })}
          />
          <Button
            icon={ChevronLeft}
            disabled={!from}
            onClick={() => turn(earlierStarts.at(-1), earlierStarts.slice(0, -1))}
          >
            {from && !earlierStarts.length ? "First" : "Previous"}
          </Button>
          <Button icon={ChevronRight} disabled={!next} onClick={() => turn(next, [...earlierStarts, from])}>
            Next
          </Button>
        </div>
      </Card>
      {id && <StoredDocumentDialog key={id} keyspace={keyspace} id={id} onClose={closeDocument} />}
    </Page>
  );
}

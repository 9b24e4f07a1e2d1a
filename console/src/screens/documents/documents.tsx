/** Browsing and filtering a collection's documents. */

import { ChevronLeft, ChevronRight, Download, FileBraces, Plus, Trash2 } from "lucide-preact";
import { useLayoutEffect, useMemo, useRef } from "preact/hooks";
import {
  countMatches,
  deleteDocument,
  exportDocuments,
  listDocuments,
  type Listed,
} from "../../api/documents.ts";
import { covers, nameOf, usageOf } from "../../api/keyspaces.ts";
import { listMaterializedViews } from "../../api/materialized.ts";
import { may } from "../../api/session.ts";
import { download } from "../../lib/download.ts";
import { count, fromNow, plural } from "../../lib/format.ts";
import { SLOW_MS, useAction, useFields, useLoad } from "../../lib/hooks.ts";
import { href, navigate, setParams } from "../../lib/router.ts";
import type { ScreenProps } from "../props.ts";
import { Button, Form, IconButton, SelectField, TextField } from "../../ui/controls.tsx";
import { confirmThen, openDialog } from "../../ui/dialog.tsx";
import { KeyspacePicker } from "../../ui/keyspace_picker.tsx";
import { Await, Badge, Card, Empty, Page, Problem } from "../../ui/layout.tsx";
import { JsonText, Table } from "../../ui/table.tsx";
import { type Chosen, CollectionScreen } from "../collection_screen.tsx";
import { materializedAddress } from "../materialized/views.tsx";
import { DocumentDialog, StoredDocumentDialog } from "./editor.tsx";

const PAGE_SIZES = ["1", "10", "25", "100", "500"], USUAL_PAGE_SIZE = "25";

export const DocumentsScreen = ({ params, session }: ScreenProps) => (
  <CollectionScreen title="Documents" params={params}>
    {(chosen) => (
      <Browser key={nameOf(chosen.keyspace)} {...chosen} mayWrite={may(session, "write", chosen.keyspace)} />
    )}
  </CollectionScreen>
);

function Browser({ buckets, keyspace, params, mayWrite }: Chosen & { mayWrite: boolean }) {
  const view = useLoad(listMaterializedViews, []).data?.find((each) => covers(keyspace, each));
  const writable = mayWrite && !view;
  const { prefix, where, from, size = USUAL_PAGE_SIZE, id } = params, limit = Number(size);
  const [filter, setFilter] = useFields({ prefix, where });
  useLayoutEffect(() => setFilter({ prefix, where }), [prefix, where]);
  // The page before each that was reached by Next, which holds however the user comes back to it.
  const pageBefore = useMemo(() => new Map<string | undefined, string | undefined>(), [prefix, where, limit]);
  const page = useLoad(
    (signal) => listDocuments(keyspace, { prefix, where, from, limit: limit + 1 }, signal),
    [prefix, where, from, limit],
    where ? undefined : SLOW_MS, // a condition may take a scan, which is not repeated unasked
  );
  // Counting millions takes longer than reading a page, so it waits until the first page is shown.
  const shown = useRef(false), exporting = useAction();
  shown.current ||= !!page.data;
  const usage = useLoad(async () => shown.current ? await usageOf(keyspace) : null, [shown.current], SLOW_MS);
  const isFiltered = !!(prefix || where), isApplied = (filter.where ?? "") === (where ?? "");
  const matches = useLoad(
    async (signal) =>
      isFiltered && page.data ? await countMatches(keyspace, { prefix, where }, signal) : undefined,
    [prefix, where, !!page.data],
    where ? undefined : SLOW_MS,
  );
  const next = page.data?.[limit]?.id;

  function reload() {
    page.reload();
    usage.reload();
    matches.reload();
  }
  function turnForward() {
    pageBefore.set(next, from);
    setParams({ ...keyspace, from: next });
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
  const exportAll = async () =>
    download(`${nameOf(keyspace)}.jsonl`, await exportDocuments(keyspace, { prefix, where }));

  const actions = (
    <>
      <Button icon={Download} disabled={exporting.busy} onClick={() => exporting.run(exportAll)}>
        {isFiltered ? "Export Matches" : "Export"}
      </Button>
      {writable && <Button kind="primary" icon={Plus} onClick={add}>Add Document</Button>}
    </>
  );
  const importLink = writable && <a class="button" href={href("import", keyspace)}>Import a File</a>;
  const empty = prefix || where || from
    ? <Empty title="No documents match">Change the filter, or clear it to see them all.</Empty>
    : (
      <Empty icon={FileBraces} title="No documents yet" action={importLink}>
        {writable && `Add a document to ${nameOf(keyspace)}, or import a CSV or JSON file.`}
      </Empty>
    );
  return (
    <Page
      title="Documents"
      status={view && <a href={materializedAddress(view)}>A materialized view, and so read-only</a>}
      actions={actions}
    >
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
        <Await loaded={page.error && !isApplied ? { ...page, error: undefined, data: null } : page}>
          {(rows) =>
            rows && (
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
                  ["Actions", (row) =>
                    writable && (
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
          <span>
            {matches.data !== undefined && `${count(matches.data)} matching, of `}
            {usage.data && `${plural(usage.data.itemCount, "document")} in the collection`}
          </span>
          <SelectField
            bare
            label="Page size"
            options={PAGE_SIZES.map((size) => [size, `${size} a page`] as const)}
            value={size}
            onChange={(size) => setParams({ size })}
          />
          <Button
            icon={ChevronLeft}
            repeatable
            disabled={!from}
            onClick={() => setParams({ from: pageBefore.get(from) })}
          >
            {from && !pageBefore.has(from) ? "First" : "Previous"}
          </Button>
          <Button icon={ChevronRight} repeatable disabled={!next} onClick={turnForward}>
            Next
          </Button>
        </div>
      </Card>
      {id && (
        <StoredDocumentDialog
          key={id}
          keyspace={keyspace}
          id={id}
          writable={writable}
          onClose={closeDocument}
        />
      )}
    </Page>
  );
}

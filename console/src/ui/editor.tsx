/** The code editor: CodeMirror with the console's colours, and the server's errors on their line. */

import {
  autocompletion,
  closeBrackets,
  closeBracketsKeymap,
  type CompletionSource,
  insertBracket,
} from "@codemirror/autocomplete";
import { defaultKeymap, history, historyKeymap, indentWithTab, undoDepth } from "@codemirror/commands";
import { javascript } from "@codemirror/lang-javascript";
import { json, jsonParseLinter } from "@codemirror/lang-json";
import { sql, SQLDialect } from "@codemirror/lang-sql";
import { bracketMatching, indentOnInput, syntaxHighlighting } from "@codemirror/language";
import { type Diagnostic, linter, lintGutter, setDiagnostics } from "@codemirror/lint";
import { searchKeymap } from "@codemirror/search";
import { EditorState, type Text } from "@codemirror/state";
import { EditorView, keymap, lineNumbers, placeholder } from "@codemirror/view";
import { classHighlighter } from "@lezer/highlight";
import { useEffect, useLayoutEffect, useRef } from "preact/hooks";
import { useLatest } from "../lib/hooks.ts";

const SQLPP = SQLDialect.define({
  identifierQuotes: "`",
  doubleQuotedStrings: true,
  backslashEscapes: true,
  keywords:
    "all and any array as asc between by case create delete desc distinct drop else end every except " +
    "exists explain first for from group having in index inner insert intersect into is join key keys left " +
    "let letting like limit merge missing nest not offset on or order outer over partition raw returning " +
    "satisfies select set then union unnest unset update upsert use value valued values when where with " +
    "begin commit rollback savepoint materialized view replace using pipeline",
});

const LANGUAGES = {
  javascript: () => javascript(),
  typescript: () => javascript({ typescript: true }),
  json: () => [json(), linter((view) => view.state.doc.length ? jsonParseLinter()(view) : [])],
  sql: () => sql({ dialect: SQLPP, upperCaseKeywords: true }),
};

/** Lines and columns count from 1. */
export interface Mistake {
  message: string;
  line?: number;
  column?: number;
}

interface Props {
  label: string;
  language: keyof typeof LANGUAGES;
  value: string;
  /** Without it, the text cannot be edited. */
  onChange?: (value: string) => void;
  size?: "small" | "medium" | "tall";
  hint?: string;
  mistake?: Mistake;
  complete?: CompletionSource;
}

export function Editor(props: Props) {
  const { label, language, value, mistake, hint = "", size = "medium" } = props;
  const host = useRef<HTMLDivElement>(null), view = useRef<EditorView>(), latest = useLatest(props);
  const readOnly = !props.onChange, escaped = useRef(false);

  useLayoutEffect(() => {
    const autocomplete: CompletionSource = (context) => latest.current.complete?.(context) ?? null;
    const extensions = [
      EditorView.cspNonce.of(document.querySelector<HTMLElement>("link[nonce]")?.nonce ?? ""),
      EditorView.contentAttributes.of({ "aria-label": label }),
      EditorView.updateListener.of(({ docChanged, state }) => {
        if (docChanged) latest.current.onChange?.(state.doc.toString());
      }),
      EditorView.domEventHandlers({ beforeinput: typeOverSelection }),
      EditorState.readOnly.of(readOnly),
      EditorState.languageData.of(() => [{ autocomplete }]),
      LANGUAGES[language](),
      syntaxHighlighting(classHighlighter),
      [EditorView.lineWrapping, lintGutter(), lineNumbers(), history(), placeholder(hint)],
      [bracketMatching(), closeBrackets(), indentOnInput(), autocompletion({ icons: false })],
      keymap.of([...closeBracketsKeymap, ...defaultKeymap, ...historyKeymap, ...searchKeymap]),
      language.endsWith("script") && !readOnly ? keymap.of([indentWithTab]) : [],
    ];
    const created = view.current = new EditorView({ parent: host.current!, doc: value, extensions });
    return () => created.destroy();
  }, [language, readOnly]);

  useLayoutEffect(() => {
    const { doc } = view.current!.state, insert = view.current!.state.toText(value);
    if (!doc.eq(insert)) view.current!.dispatch({ changes: { from: 0, to: doc.length, insert } });
  }, [value]);

  useEffect(() => {
    const { state } = view.current!, marks = mistake?.line ? [mark(state.doc, mistake, mistake.line)] : [];
    const effects = marks.map(({ from }) => EditorView.scrollIntoView(from));
    view.current!.dispatch(setDiagnostics(state, marks), { effects });
  }, [mistake]);

  /** After Escape, Tab leaves. The first Escape does not also close a dialog in which the user has typed. */
  function onKeyDown(event: KeyboardEvent) {
    if (event.key === "Escape" && !escaped.current && undoDepth(view.current!.state)) event.preventDefault();
    if (event.key !== "Shift") escaped.current = event.key === "Escape";
    view.current!.setTabFocusMode(escaped.current);
  }
  return <div ref={host} class={`editor ${size}`} onKeyDown={onKeyDown} />;
}

/** Left to itself, Chrome keeps the replaced text's colour in a style attribute, which the CSP forbids. */
function typeOverSelection(event: InputEvent, view: EditorView): boolean {
  const selected = getSelection()!, text = event.data;
  if (event.inputType !== "insertText" || !text || selected.isCollapsed) return false;
  // The editor may not have heard of a selection that was made an instant ago.
  if (view.state.selection.main.empty) {
    const anchor = view.posAtDOM(selected.anchorNode!, selected.anchorOffset);
    view.dispatch({ selection: { anchor, head: view.posAtDOM(selected.focusNode!, selected.focusOffset) } });
  }
  const { state } = view;
  if (state.readOnly) return true;
  view.dispatch(
    insertBracket(state, text) ?? state.update(state.replaceSelection(text), { userEvent: "input.type" }),
  );
  return true;
}

function mark(text: Text, { message, column = 1 }: Mistake, lineNumber: number): Diagnostic {
  const line = text.line(Math.max(1, Math.min(lineNumber, text.lines)));
  const from = Math.min(line.from + Math.max(0, column - 1), line.to);
  return { from, to: line.to, severity: "error", message };
}

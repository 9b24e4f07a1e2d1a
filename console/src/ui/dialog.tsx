/** Modal dialogs, on the browser's own, which looks after focus and the Escape key. */

import { X } from "lucide-preact";
import { type ComponentChildren, render } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { type Loaded, useAction } from "../lib/hooks.ts";
import { mayDiscard, TRAVERSED, useUnsavedWork } from "../lib/router.ts";
import { useShortcut } from "../lib/shortcuts.ts";
import { Button, Form, IconButton, TextField } from "./controls.tsx";
import { Boundary, Problem } from "./layout.tsx";

export interface Closable {
  onClose: () => void;
}

interface DialogProps extends Closable {
  title: string;
  wide?: boolean;
  children?: ComponentChildren;
}

export function Dialog({ title, wide, onClose, children }: DialogProps) {
  const dialog = useRef<HTMLDialogElement>(null);
  useLayoutEffect(() => {
    const element = dialog.current!;
    element.showModal();
    const first = (selector: string) => element.querySelector<HTMLElement>(selector);
    (first("input:enabled, .cm-content") ?? first("select:enabled, [type=submit]"))?.focus();
    return () => element.close();
  }, []);
  function onCancel(event: Event) {
    if (event.target !== dialog.current) return;
    event.preventDefault();
    onClose();
  }
  // A browser closes it at a second Escape, whatever the answer to the first was.
  const reopen = () => dialog.current?.showModal();
  return (
    <dialog ref={dialog} class={wide ? "wide" : ""} aria-label={title} onCancel={onCancel} onClose={reopen}>
      <header>
        <h2>{title}</h2>
        <IconButton label="Close" icon={X} onClick={onClose} />
      </header>
      {children}
    </dialog>
  );
}

interface FormDialogProps extends DialogProps {
  submit: string;
  danger?: boolean;
  disabled?: boolean;
  /** The dialog stays open if this gives false, or throws an error, which it shows. */
  onSubmit: () => unknown;
  /** It holds work that closing would lose, so that asks first. */
  unsaved?: boolean;
  /** What an editor in it holds. An error goes when that or any field changes. */
  input?: unknown;
}

export function FormDialog(
  { submit, danger, disabled, unsaved = false, input, onSubmit, children, ...dialog }: FormDialogProps,
) {
  const action = useAction(input), body = useRef<HTMLDivElement>(null);
  useUnsavedWork(unsaved);
  useShortcut("s", submit.startsWith("Save") && (() => body.current!.closest("form")!.requestSubmit()), body);
  async function send() {
    if (!disabled && await onSubmit() !== false) dialog.onClose();
  }
  const cancel = () => mayDiscard(unsaved) && dialog.onClose();
  return (
    <Dialog {...dialog} onClose={cancel}>
      <Form onSubmit={() => action.run(send)} onInput={action.clear}>
        <div ref={body} class="dialog-body">{children}</div>
        <Problem error={action.error} />
        <footer>
          <Button onClick={cancel}>Cancel</Button>
          <Button type="submit" kind={danger ? "danger" : "primary"} disabled={disabled || action.busy}>
            {submit}
          </Button>
        </footer>
      </Form>
    </Dialog>
  );
}

const FailedDialog = ({ error, onClose }: { error: Error } & Closable) => (
  <Dialog title="This cannot be opened" onClose={onClose}>
    <div class="dialog-body">
      <Problem error={error} />
    </div>
  </Dialog>
);

/** A dialog that opens once what is stored now has been read, so that its form starts from that. */
export function AwaitDialog<T>(
  { loaded: { data, error }, onClose, children }: Closable & {
    loaded: Loaded<T>;
    children: (data: T) => ComponentChildren;
  },
) {
  if (data !== undefined) return <>{children(data)}</>;
  return error ? <FailedDialog error={error} onClose={onClose} /> : null;
}

/** Show a dialog over the current screen. Resolves once it has closed. */
export function openDialog(content: (close: () => void) => ComponentChildren): Promise<void> {
  const host = document.querySelector("main")!.appendChild(document.createElement("div"));
  return new Promise((resolve) => {
    function close() {
      removeEventListener(TRAVERSED, close);
      render(null, host);
      host.remove();
      resolve();
    }
    addEventListener(TRAVERSED, close);
    const failed = (error: Error) => <FailedDialog error={error} onClose={close} />;
    render(<Boundary fallback={failed}>{content(close)}</Boundary>, host);
  });
}

interface Question {
  /** The title, and the text of the button that says yes. */
  verb: string;
  consequence: string;
  /** A name that must be typed first, for what cannot be undone. */
  name?: string;
  harmless?: boolean;
  /** More about the consequence. */
  details?: ComponentChildren;
  action: () => unknown;
}

function Confirmation({ verb, consequence, details, name, harmless, action, onClose }: Question & Closable) {
  const [typed, setTyped] = useState("");
  return (
    <FormDialog
      title={verb}
      submit={verb}
      danger={!harmless}
      disabled={typed !== (name ?? "")}
      onSubmit={action}
      onClose={onClose}
    >
      <p>{consequence}</p>
      {details}
      {name && <TextField label={`Type ${name} to confirm`} value={typed} onChange={setTyped} />}
    </FormDialog>
  );
}

export const confirmThen = (question: Question) =>
  openDialog((close) => <Confirmation {...question} onClose={close} />);

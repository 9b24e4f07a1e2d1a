/** Modal dialogs, on the browser's own, which looks after focus and the Escape key. */

import { X } from "lucide-preact";
import { type ComponentChildren, render } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { useAction } from "../lib/hooks.ts";
import { Button, Form, IconButton, TextField } from "./controls.tsx";
import { Problem } from "./layout.tsx";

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
  return (
    <dialog ref={dialog} class={wide ? "wide" : ""} aria-label={title} onCancel={onCancel}>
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
  /** What follows success, if not `onClose`. */
  onDone?: () => void;
}

export function FormDialog({ submit, danger, disabled, onSubmit, children, ...dialog }: FormDialogProps) {
  const action = useAction();
  async function send() {
    if (await onSubmit() !== false) (dialog.onDone ?? dialog.onClose)();
  }
  return (
    <Dialog {...dialog}>
      <Form onSubmit={() => action.run(send)}>
        <div class="dialog-body">{children}</div>
        <Problem error={action.error} />
        <footer>
          <Button onClick={dialog.onClose}>Cancel</Button>
          <Button type="submit" kind={danger ? "danger" : "primary"} disabled={disabled || action.busy}>
            {submit}
          </Button>
        </footer>
      </Form>
    </Dialog>
  );
}

/** Show a dialog over the current screen. Resolves once it has closed. */
export function openDialog(content: (close: () => void) => ComponentChildren): Promise<void> {
  const host = document.querySelector("main")!.appendChild(document.createElement("div"));
  return new Promise((resolve) => {
    function close() {
      removeEventListener("popstate", close);
      render(null, host);
      host.remove();
      resolve();
    }
    addEventListener("popstate", close);
    render(content(close), host);
  });
}

interface Question {
  /** The title, and the text of the button that says yes. */
  verb: string;
  consequence: string;
  /** A name that must be typed first, for what cannot be undone. */
  name?: string;
  harmless?: boolean;
  action: () => unknown;
}

function Confirmation({ verb, consequence, name, harmless, action, onClose }: Question & Closable) {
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
      {name && <TextField label={`Type ${name} to confirm`} value={typed} onChange={setTyped} />}
    </FormDialog>
  );
}

export const confirmThen = (question: Question) =>
  openDialog((close) => <Confirmation {...question} onClose={close} />);

/** The sign-in form. It is a modal dialog so that it covers whatever else is open. */

import { useLayoutEffect, useRef } from "preact/hooks";
import { type Session, signIn } from "../api/session.ts";
import { useAction, useFields } from "../lib/hooks.ts";
import { Button, Form, TextField } from "../ui/controls.tsx";
import { Notice, Problem } from "../ui/layout.tsx";

export const Brand = () => (
  <span class="brand">
    <img src="/ui/static/icon.svg" alt="" width={26} height={26} />
    Tidemill
  </span>
);

export function SignIn(
  { returning, onSignedIn }: { returning?: string; onSignedIn(session: Session): void },
) {
  const [{ user, password }, set] = useFields({ user: returning ?? "", password: "" });
  const dialog = useRef<HTMLDialogElement>(null), action = useAction();
  const show = () => dialog.current?.showModal();
  useLayoutEffect(show, []);
  return (
    <dialog ref={dialog} class="sign-in" aria-label="Sign in" onClose={show}>
      <Form
        class="card stack"
        onSubmit={() => action.run(async () => onSignedIn(await signIn(user, password)))}
      >
        <Brand />
        {returning && <Notice>Your session has ended. Sign in to carry on where you were.</Notice>}
        <TextField
          label="User name"
          required
          autocomplete="username"
          value={user}
          onChange={(user) => set({ user })}
        />
        <TextField
          label="Password"
          type="password"
          required
          autocomplete="current-password"
          value={password}
          onChange={(password) => set({ password })}
        />
        <Problem error={action.error} />
        <Button type="submit" kind="primary" disabled={action.busy}>Sign In</Button>
        <small>A new server has one user, Administrator, and prints the password when it first starts.</small>
      </Form>
    </dialog>
  );
}

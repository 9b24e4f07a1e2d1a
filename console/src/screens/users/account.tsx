/** The signed-in user's own password and API keys. */

import { changeOwnPassword } from "../../api/accounts.ts";
import { signIn } from "../../api/session.ts";
import { useFields } from "../../lib/hooks.ts";
import type { ScreenProps } from "../props.ts";
import { Button, TextField } from "../../ui/controls.tsx";
import { type Closable, FormDialog, openDialog } from "../../ui/dialog.tsx";
import { Page } from "../../ui/layout.tsx";
import { toast } from "../../ui/toast.ts";
import { ApiKeys } from "./api_keys.tsx";

export function AccountScreen({ session: { user } }: ScreenProps) {
  const change = () => openDialog((close) => <PasswordDialog user={user} onClose={close} />);
  return (
    <Page title={user} actions={<Button onClick={change}>Change Password</Button>}>
      <ApiKeys onlyOwn />
    </Page>
  );
}

function PasswordDialog({ user, onClose }: { user: string } & Closable) {
  const [{ present, password, repeated }, set] = useFields({ present: "", password: "", repeated: "" });
  async function save() {
    if (password !== repeated) throw new Error("The two passwords differ");
    await changeOwnPassword(present, password);
    await signIn(user, password); // the change ended this session with the others
    toast("Changed your password");
  }
  const secret = { type: "password", autocomplete: "new-password", required: true };
  return (
    <FormDialog title="Change Password" submit="Save" onSubmit={save} onClose={onClose}>
      <TextField
        label="Present password"
        {...secret}
        autocomplete="current-password"
        value={present}
        onChange={(present) => set({ present })}
      />
      <TextField
        label="New password"
        {...secret}
        value={password}
        onChange={(password) => set({ password })}
      />
      <TextField
        label="New password again"
        {...secret}
        value={repeated}
        onChange={(repeated) => set({ repeated })}
      />
      <p class="muted">You are signed out everywhere else.</p>
    </FormDialog>
  );
}

/** Stepping through a function's next invocation in Chrome's DevTools. */

import * as api from "../../api/functions.ts";
import { LIVE_MS, useAction, useLoad } from "../../lib/hooks.ts";
import { Button, CheckField } from "../../ui/controls.tsx";
import { CopyField } from "../../ui/copy_field.tsx";
import { type Closable, Dialog } from "../../ui/dialog.tsx";
import { Problem } from "../../ui/layout.tsx";

export function DebuggerDialog({ identity, onClose }: { identity: api.Identity } & Closable) {
  async function read() {
    const allowed = await api.isDebuggerAllowed();
    return { allowed, url: allowed ? await api.debuggerUrl(identity) : "" };
  }
  const state = useLoad(read, [], LIVE_MS), { allowed, url } = state.data ?? {}, action = useAction();
  const change = (work: () => Promise<void>) => action.run(() => work().then(state.reload));
  return (
    <Dialog title="Debugger" onClose={onClose}>
      <div class="dialog-body">
        <p>The function's next invocation waits until DevTools connects, and you can then step through it.</p>
        <CheckField
          label="Allow debugging on this server"
          disabled={!!url}
          value={allowed}
          onChange={(allow) => change(() => api.allowDebugger(allow))}
        />
        {url && (
          <CopyField
            label="DevTools address"
            hint="Paste it into Chrome's address bar on the server's machine: a page may not open such a link."
            value={url}
          />
        )}
        <Problem error={action.error ?? state.error} />
      </div>
      <footer>
        <Button
          kind="primary"
          disabled={!allowed || action.busy}
          onClick={() => change(() => api.switchDebugger(identity, url ? "stop" : "start"))}
        >
          {url ? "Stop Debugging" : "Start Debugging"}
        </Button>
      </footer>
    </Dialog>
  );
}

import type { Session } from "../api/session.ts";
import type { Params } from "../lib/router.ts";

/** What every screen is given. */
export interface ScreenProps {
  params: Params;
  session: Session;
}

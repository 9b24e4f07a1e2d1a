/** Where the console starts. */

import { render } from "preact";
import { App } from "./app.tsx";
import { followLinks } from "./lib/router.ts";

followLinks();
render(<App />, document.body);

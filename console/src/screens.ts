/** Every screen, by its address under /ui/. */

import * as icons from "lucide-preact";
import type { ComponentType } from "preact";
import type { Session } from "./api/session.ts";
import { BucketScreen } from "./screens/buckets/bucket.tsx";
import { BucketsScreen } from "./screens/buckets/buckets.tsx";
import { DocumentsScreen } from "./screens/documents/documents.tsx";
import { FunctionScreen } from "./screens/functions/function.tsx";
import { FunctionsScreen } from "./screens/functions/functions.tsx";
import { ImportScreen } from "./screens/import/import.tsx";
import { NodesScreen } from "./screens/nodes.tsx";
import { OverviewScreen } from "./screens/overview/overview.tsx";
import { PipelineScreen } from "./screens/pipelines/pipeline.tsx";
import { PipelinesScreen } from "./screens/pipelines/pipelines.tsx";
import { PoliciesScreen } from "./screens/pipelines/policies.tsx";
import type { ScreenProps } from "./screens/props.ts";
import { IndexesScreen } from "./screens/query/indexes.tsx";
import { QueryScreen } from "./screens/query/query.tsx";
import { AccountScreen } from "./screens/users/account.tsx";
import { UsersScreen } from "./screens/users/users.tsx";
import { ViewScreen } from "./screens/views/view.tsx";
import { ViewsScreen } from "./screens/views/views.tsx";

interface Entry {
  path: string;
  title: string;
  icon: icons.LucideIcon;
  /** Only users who may manage the server are offered it. */
  managed?: boolean;
}

const MENU: [group: string, entries: Entry[]][] = [
  ["", [{ path: "", title: "Overview", icon: icons.Waypoints, managed: true }]],
  ["Data", [
    { path: "buckets", title: "Buckets", icon: icons.Database },
    { path: "documents", title: "Documents", icon: icons.FileBraces },
    { path: "query", title: "Query", icon: icons.SquareTerminal },
    { path: "indexes", title: "Indexes", icon: icons.ListTree },
    { path: "import", title: "Import", icon: icons.Upload },
  ]],
  ["Processing", [
    { path: "functions", title: "Functions", icon: icons.Zap, managed: true },
    { path: "views", title: "Views", icon: icons.Sigma },
    { path: "pipelines", title: "Pipelines", icon: icons.Workflow, managed: true },
    { path: "policies", title: "Enrich Policies", icon: icons.Combine, managed: true },
  ]],
  ["Server", [
    { path: "nodes", title: "Nodes", icon: icons.Server, managed: true },
    { path: "users", title: "Users", icon: icons.Users, managed: true },
  ]],
];

export const SCREENS = new Map<string, ComponentType<ScreenProps>>([
  ["", OverviewScreen],
  ["buckets", BucketsScreen],
  ["buckets/scopes", BucketScreen],
  ["documents", DocumentsScreen],
  ["query", QueryScreen],
  ["indexes", IndexesScreen],
  ["import", ImportScreen],
  ["functions", FunctionsScreen],
  ["functions/detail", FunctionScreen],
  ["views", ViewsScreen],
  ["views/detail", ViewScreen],
  ["pipelines", PipelinesScreen],
  ["pipelines/detail", PipelineScreen],
  ["policies", PoliciesScreen],
  ["nodes", NodesScreen],
  ["users", UsersScreen],
  ["account", AccountScreen],
]);

export const menuFor = ({ manages }: Session): typeof MENU =>
  MENU.map(([group, entries]) => [group, entries.filter(({ managed }) => manages || !managed)]);

/** Every screen, by its address under /ui/. */

import * as icons from "lucide-preact";
import type { ComponentType } from "preact";
import { may, type Right, type Session } from "./api/session.ts";
import { BucketScreen } from "./screens/buckets/bucket.tsx";
import { BucketsScreen } from "./screens/buckets/buckets.tsx";
import { DocumentsScreen } from "./screens/documents/documents.tsx";
import { ExploreScreen } from "./screens/explore/explore.tsx";
import { FunctionScreen } from "./screens/functions/function.tsx";
import { FunctionsScreen } from "./screens/functions/functions.tsx";
import { ImportScreen } from "./screens/import/import.tsx";
import { MaterializedViewScreen } from "./screens/materialized/view.tsx";
import { MaterializedViewsScreen } from "./screens/materialized/views.tsx";
import { NodesScreen } from "./screens/nodes.tsx";
import { OverviewScreen } from "./screens/overview/overview.tsx";
import { PipelineScreen } from "./screens/pipelines/pipeline.tsx";
import { PipelinesScreen } from "./screens/pipelines/pipelines.tsx";
import { PoliciesScreen } from "./screens/pipelines/policies.tsx";
import type { ScreenProps } from "./screens/props.ts";
import { IndexesScreen } from "./screens/query/indexes.tsx";
import { QueryScreen } from "./screens/query/query.tsx";
import { ChangesScreen } from "./screens/streams/changes.tsx";
import { SubscriptionScreen } from "./screens/streams/subscription.tsx";
import { SubscriptionsScreen } from "./screens/streams/subscriptions.tsx";
import { AccountScreen } from "./screens/users/account.tsx";
import { UsersScreen } from "./screens/users/users.tsx";
import { ViewScreen } from "./screens/views/view.tsx";
import { ViewsScreen } from "./screens/views/views.tsx";

interface Entry {
  path: string;
  title: string;
  icon: icons.LucideIcon;
  /** Only users who have such a right somewhere are offered it. */
  needs: Right | Right[];
}

const MENU: [group: string, entries: Entry[]][] = [
  ["", [{ path: "", title: "Overview", icon: icons.Waypoints, needs: "manage" }]],
  ["Data", [
    { path: "buckets", title: "Buckets", icon: icons.Database, needs: "list" },
    { path: "documents", title: "Documents", icon: icons.FileBraces, needs: "read" },
    { path: "explore", title: "Explore", icon: icons.Telescope, needs: "read" },
    { path: "changes", title: "Changes", icon: icons.Radio, needs: "read" },
    { path: "query", title: "Query", icon: icons.SquareTerminal, needs: "list" },
    { path: "indexes", title: "Indexes", icon: icons.ListTree, needs: "list" },
    { path: "import", title: "Import", icon: icons.Upload, needs: "write" },
  ]],
  ["Processing", [
    { path: "functions", title: "Functions", icon: icons.Zap, needs: "watch" },
    { path: "subscriptions", title: "Subscriptions", icon: icons.Rss, needs: ["read", "watch"] },
    { path: "views", title: "Views", icon: icons.Sigma, needs: "read" },
    { path: "materialized", title: "Materialized Views", icon: icons.Layers, needs: "list" },
    { path: "pipelines", title: "Pipelines", icon: icons.Workflow, needs: "manage" },
    { path: "policies", title: "Enrich Policies", icon: icons.Combine, needs: "manage" },
  ]],
  ["Server", [
    { path: "nodes", title: "Nodes", icon: icons.Server, needs: "manage" },
    { path: "users", title: "Users", icon: icons.Users, needs: "manage" },
  ]],
];

export const SCREENS = new Map<string, ComponentType<ScreenProps>>([
  ["", OverviewScreen],
  ["buckets", BucketsScreen],
  ["buckets/scopes", BucketScreen],
  ["documents", DocumentsScreen],
  ["explore", ExploreScreen],
  ["changes", ChangesScreen],
  ["query", QueryScreen],
  ["indexes", IndexesScreen],
  ["import", ImportScreen],
  ["functions", FunctionsScreen],
  ["functions/detail", FunctionScreen],
  ["subscriptions", SubscriptionsScreen],
  ["subscriptions/detail", SubscriptionScreen],
  ["views", ViewsScreen],
  ["views/detail", ViewScreen],
  ["materialized", MaterializedViewsScreen],
  ["materialized/detail", MaterializedViewScreen],
  ["pipelines", PipelinesScreen],
  ["pipelines/detail", PipelineScreen],
  ["policies", PoliciesScreen],
  ["nodes", NodesScreen],
  ["users", UsersScreen],
  ["account", AccountScreen],
]);

export const menuFor = (session: Session): typeof MENU =>
  MENU.map((
    [group, entries],
  ) => [group, entries.filter(({ needs }) => [needs].flat().some((right) => may(session, right)))]);

export const firstScreen = (session: Session) =>
  menuFor(session).flatMap(([, entries]) => entries).at(0)?.path ?? "account";

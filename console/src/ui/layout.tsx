/** The pieces that screens are laid out with, and those that report a state. */

import { CircleAlert, Info, type LucideIcon } from "lucide-preact";
import type { ComponentChildren } from "preact";
import { useEffect, useErrorBoundary } from "preact/hooks";
import type { Loaded } from "../lib/hooks.ts";

export type Tone = "good" | "busy" | "warning" | "bad" | "neutral";

interface Parent {
  children?: ComponentChildren;
}

interface PageProps extends Parent {
  title: string;
  parent?: [text: string, address: string];
  status?: ComponentChildren;
  actions?: ComponentChildren;
}

export function Page({ title, parent, status, actions, children }: PageProps) {
  useEffect(() => void (document.title = `${title} · Tidemill`), [title]);
  return (
    <>
      <header class="page-head">
        {parent && <a class="crumb" href={parent[1]}>{parent[0]}</a>}
        <h1>{title}</h1>
        {status}
        <div class="actions">{actions}</div>
      </header>
      {children}
    </>
  );
}

export const Card = (
  { title, actions, children }: Parent & { title?: ComponentChildren; actions?: ComponentChildren },
) => (
  <section class="card">
    {title && (
      <header>
        <h2>{title}</h2>
        <div class="actions">{actions}</div>
      </header>
    )}
    {children}
  </section>
);

export const Empty = (
  { icon: Icon, title, action, children }: Parent & {
    icon?: LucideIcon;
    title: string;
    action?: ComponentChildren;
  },
) => (
  <div class="empty">
    {Icon && <Icon size={28} strokeWidth={1.5} aria-hidden />}
    <h3>{title}</h3>
    <p>{children}</p>
    {action && <div class="actions">{action}</div>}
  </div>
);

export const Notice = ({ tone = "neutral", children }: Parent & { tone?: Tone }) => (
  <div class={`notice ${tone}`} role={tone === "bad" ? "alert" : "status"}>
    {tone === "bad" ? <CircleAlert size={16} aria-hidden /> : <Info size={16} aria-hidden />}
    <div>{children}</div>
  </div>
);

export const Problem = ({ error }: { error?: Error | string | null }) =>
  error ? <Notice tone="bad">{typeof error === "string" ? error : error.message}</Notice> : null;

/** What has been loaded, under the error of the latest attempt if that failed. */
export function Await<T>(
  { loaded: { data, error }, children }: { loaded: Loaded<T>; children: (data: T) => ComponentChildren },
) {
  return (
    <>
      <Problem error={error} />
      {data !== undefined ? children(data) : !error && <p class="loading" role="status">Loading…</p>}
    </>
  );
}

/** Keeps a fault in drawing its children from taking down all else. */
export function Boundary({ fallback, children }: Parent & { fallback: (error: Error) => ComponentChildren }) {
  const [error] = useErrorBoundary((error) => reportError(error));
  return <>{error ? fallback(error) : children}</>;
}

export const Badge = ({ tone = "neutral", children }: Parent & { tone?: Tone }) => (
  <span class={`badge ${tone}`}>{children}</span>
);

export const Failures = ({ count }: { count?: number }) =>
  count ? <Badge tone="bad">{count.toLocaleString()}</Badge> : <>{count ?? "–"}</>;

export const Progress = ({ label, fraction }: { label: string; fraction?: number }) => (
  <span class="progress">
    {fraction === undefined ? <progress aria-label={label} /> : (
      <>
        <progress aria-label={label} value={fraction} />
        {Math.floor(fraction * 100)}%
      </>
    )}
  </span>
);

export const Figures = ({ figures }: { figures: [label: string, value: string, alarming?: boolean][] }) => (
  <dl class="figures">
    {figures.map(([label, value, alarming]) => (
      <div key={label} class={alarming ? "alarming" : ""}>
        <dt>{label}</dt>
        <dd>{value}</dd>
      </div>
    ))}
  </dl>
);

export function Tabs<T extends string>(
  { tabs, current, onChange }: {
    tabs: readonly [id: T, text: string, count?: number][];
    current: string;
    onChange: (id: T) => void;
  },
) {
  function onKeyDown(event: KeyboardEvent) {
    const tab = event.target as Element;
    const beside = { ArrowLeft: tab.previousElementSibling, ArrowRight: tab.nextElementSibling }[event.key];
    (beside as HTMLElement | undefined)?.focus();
  }
  return (
    <div class="tabs" role="tablist" onKeyDown={onKeyDown}>
      {tabs.map(([id, text, count]) => (
        <button
          key={id}
          type="button"
          role="tab"
          aria-selected={id === current}
          onClick={() => onChange(id)}
        >
          {text}
          {!!count && <Badge>{count.toLocaleString()}</Badge>}
        </button>
      ))}
    </div>
  );
}

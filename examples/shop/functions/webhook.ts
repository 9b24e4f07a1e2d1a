// Tells the warehouse when an order is paid, and when a paid one is called off. The messages about one order
// arrive in order, however long the warehouse is down.

declare const warehouse: UrlBinding;

export function OnUpdate(order: { status: string; lines: unknown[] }, meta: Meta) {
  const wasPaid = meta.previous?.status === "paid";
  if (order.status === "paid" && !wasPaid) notify("order.paid", { id: meta.id, lines: order.lines });
  if (order.status === "cancelled" && wasPaid) notify("order.cancelled", { id: meta.id });
}

export function OnDelete(meta: Meta) {
  if (meta.previous?.status === "paid") notify("order.cancelled", { id: meta.id });
}

function notify(type: string, data: object) {
  tidemill.send("POST", warehouse, { path: "/events", body: { type, data } });
}

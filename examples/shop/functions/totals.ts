// Keeps the number and value of each customer's orders.

import { type Order, replace } from "../lib/orders.ts";

declare const totals: Bucket<{ orders: number; cents: number }>;

function count({ customer, lines }: Order, sign: number) {
  const total = totals[customer] ?? { orders: 0, cents: 0 };
  total.orders += sign;
  for (const line of lines) total.cents += sign * line.quantity * line.cents;
  if (total.orders === 0) delete totals[customer];
  else totals[customer] = total;
}

export const OnUpdate = (order: unknown, meta: Meta) => replace(meta.previous, order, count);
export const OnDelete = (meta: Meta) => replace(meta.previous, undefined, count);

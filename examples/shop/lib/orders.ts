// What an order is. The functions share this.

import { z } from "npm:zod@3.23.8";

const Line = z.object({ sku: z.string(), quantity: z.number().int().positive(), cents: z.number().int() });

const Order = z.object({
  customer: z.string(),
  status: z.enum(["placed", "paid", "shipped", "cancelled"]),
  lines: Line.array(),
});

export type Order = z.infer<typeof Order>;

/**
 * Takes the previous version of an order back with -1, and counts the new one with 1. That is right for a
 * creation, an amendment and a deletion alike. An order that is not valid throws, and becomes a dead letter.
 */
export function replace(previous: unknown, next: unknown, count: (order: Order, sign: number) => void) {
  for (const [version, sign] of [[previous, -1], [next, 1]] as const) {
    if (version === undefined) continue;
    const order = Order.parse(version);
    if (order.status !== "cancelled") count(order, sign);
  }
}

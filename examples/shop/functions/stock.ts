// Takes what is ordered out of stock, and puts back what an amendment, cancellation or deletion frees.

import { type Order, replace } from "../lib/orders.ts";

declare const stock: Bucket<{ available: number; low?: boolean }>;
declare const LOW_STOCK: number;

function reserve({ lines }: Order, sign: number) {
  for (const { sku, quantity } of lines) {
    const item = stock[sku];
    if (item === undefined) throw new Error(`There is no product ${sku}`);
    item.available -= sign * quantity;
    item.low = item.available < LOW_STOCK;
    stock[sku] = item;
  }
}

export const OnUpdate = (order: unknown, meta: Meta) => replace(meta.previous, order, reserve);
export const OnDelete = (meta: Meta) => replace(meta.previous, undefined, reserve);

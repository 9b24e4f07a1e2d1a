// Records every change of every order, valid or not, with the version before it.

declare const audit: Bucket;

function record(meta: Meta, action: string, after?: unknown) {
  const step = (audit[`steps:${meta.id}`] ?? 0) + 1;
  audit[`steps:${meta.id}`] = step;
  audit[`step:${step}:${meta.id}`] = { order_id: meta.id, step, action, before: meta.previous, after };
}

export function OnUpdate(order: unknown, meta: Meta) {
  record(meta, meta.previous === undefined ? "created" : "amended", order);
}

export function OnDelete(meta: Meta, { expired }: DeleteOptions) {
  record(meta, expired ? "expired" : "deleted");
}

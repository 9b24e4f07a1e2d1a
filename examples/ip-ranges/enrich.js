// Turns each range of addresses into a form that is easy to search: numbers, and CIDR blocks.

function OnUpdate(range, meta) {
  const from = toNumber(range.first), to = toNumber(range.last);
  enriched[meta.id] = { ...range, from, to, addresses: to - from + 1, blocks: cidrBlocks(from, to) };
}

function OnDelete(meta) {
  delete enriched[meta.id];
}

function toNumber(address) {
  return address.split(".").reduce((number, octet) => number * 256 + Number(octet), 0);
}

function toAddress(number) {
  return `${number >>> 24}.${(number >>> 16) & 255}.${(number >>> 8) & 255}.${number & 255}`;
}

/** The fewest blocks that cover the range: each is the largest that is aligned and still fits. */
function cidrBlocks(from, to) {
  const blocks = [];
  while (from <= to) {
    let prefix = 32, size = 1;
    while (from % (size * 2) === 0 && from + size * 2 - 1 <= to) {
      prefix--;
      size *= 2;
    }
    blocks.push(`${toAddress(from)}/${prefix}`);
    from += size;
  }
  return blocks;
}

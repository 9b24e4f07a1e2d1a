// Messages on standard input and output. The format is described in workers/framing.py.

const { stdin, stdout, exit } = Deno;
const decoder = new TextDecoder("utf-8", { ignoreBOM: true });
const encoder = new TextEncoder();

// Most messages pass through this, as the system would clear new memory for each. Unused pages cost nothing.
const shared = new Uint8Array(16 << 20);
const room = (size) => size <= shared.length ? shared.subarray(0, size) : new Uint8Array(size);

function readInto(bytes) {
  const size = bytes.length;
  for (let done = 0; done < size;) {
    const count = stdin.readSync(bytes.subarray(done));
    if (count === null) exit(0);
    done += count;
  }
  return bytes;
}

/** The next message's parts, as strings. The process ends when the server closes its end. */
export function receive() {
  const count = new Uint32Array(readInto(new Uint8Array(4)).buffer)[0];
  const sizes = new Uint32Array(readInto(new Uint8Array(4 * count)).buffer);
  const bytes = readInto(room(sizes.reduce((sum, size) => sum + size, 0)));
  let start = 0;
  return Array.from(sizes, (size) => size ? decoder.decode(bytes.subarray(start, start += size)) : "");
}

export function send(parts) {
  const head = new Uint32Array(1 + parts.length);
  // No UTF-16 code unit takes more than three bytes.
  const bytes = room(parts.reduce((sum, part) => sum + 3 * part.length, head.byteLength));
  let end = head.byteLength;
  head[0] = parts.length;
  parts.forEach((part, index) => {
    end += head[index + 1] = encoder.encodeInto(part, bytes.subarray(end)).written;
  });
  bytes.set(new Uint8Array(head.buffer));
  for (let done = 0; done < end;) done += stdout.writeSync(bytes.subarray(done, end));
}

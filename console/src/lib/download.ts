/** Handing the user a file. */

const GRACE_MS = 60_000;

export function download(name: string, content: BlobPart) {
  const href = URL.createObjectURL(new Blob([content]));
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), GRACE_MS);
}

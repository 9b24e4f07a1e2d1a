/** A passing word that something worked. Errors are never shown this way: they stay where they happened. */

const SHOWN_MS = 3500;

export function toast(textContent: string) {
  const message = Object.assign(document.createElement("p"), { textContent });
  document.querySelector(".toasts")?.replaceChildren(message);
  setTimeout(() => message.remove(), SHOWN_MS);
}

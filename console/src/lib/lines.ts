/** Replies that come as JSON Lines. */

/** The whole lines of a reply, in the batches in which they arrive. */
export async function* linesOf(response: Response): AsyncGenerator<string[]> {
  const reader = response.body!.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    const lines = chunk.value.split("\n");
    lines[0] = unfinished + lines[0];
    unfinished = lines.pop()!;
    yield lines.filter(Boolean);
  }
}

/** A bundle carries the files that it was made of, in the source map on its last line. */

interface SourceMap {
  file?: string;
  sources: string[];
  sourcesContent?: (string | null)[];
  /** The sources that belong to packages. */
  ignoreList?: number[];
}

const COMMENT = "\n//# sourceMappingURL=data:application/json;base64,";

/** The text of the user's own files by name, the main one first. Undefined if the code is no bundle. */
export function ownFilesOf(code: string): Map<string, string> | undefined {
  const start = code.lastIndexOf(COMMENT), encoded = code.slice(start + COMMENT.length).trimEnd();
  if (start < 0 || encoded.includes("\n")) return undefined;
  const bytes = Uint8Array.from(atob(encoded), (character) => character.charCodeAt(0));
  const { file, sources, sourcesContent = [], ignoreList = [] }: SourceMap = JSON.parse(
    new TextDecoder().decode(bytes),
  );
  const own = sources.flatMap((name, index): [string, string][] => {
    const text = sourcesContent[index];
    return typeof text === "string" && !ignoreList.includes(index) ? [[name, text]] : [];
  });
  return own.length ? new Map([...own.filter(([name]) => name === file), ...own]) : undefined;
}

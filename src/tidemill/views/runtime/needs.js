// What a map function can read of its arguments, as far as its source shows. In doubt, it needs everything.

const PARAMETERS = /^(?:function\s*[\w$]*\s*)?\(\s*([\w$]+)\s*(?:,\s*(\w+)\s*)?\)/;
const HIDDEN_USES = /arguments|eval|\\u/;
// With these, a getter could be handed the whole document.
const INHERITANCE = /\bthis\b|proto/i;
const NAME = /[\p{ID_Continue}$\u200c\u200d]+/gu;
const FIELD = new RegExp(`^\\??\\.(${NAME.source})`, "u");
// A method gets its whole object. A comment may stand before the call.
const CALL = /^[\s)]*(?:[(`]|\?\.\s*[(/]|\/[/*]|<!--|-->)/;
const { toString } = Function.prototype;

/** The names of the parameters and the text after them, or nothing if that may not show all their uses. */
function outline(map) {
  const source = toString.call(map), [start, doc, meta] = PARAMETERS.exec(source) ?? [];
  return start === undefined || HIDDEN_USES.test(source)
    ? {}
    : { doc, meta, body: source.slice(start.length) };
}

/** False if the function reads nothing of `meta` but its `id` and `type`. */
export function needsMetadata(map) {
  const { meta, body } = outline(map);
  if (body === undefined) return true;
  return meta !== undefined && new RegExp(`\\b${meta}\\b(?!\\.(?:id|type)\\b)`).test(body);
}

/** The fields that the function reads, if it only ever says `doc.field`. Otherwise null. */
export function neededFields(map) {
  const { doc, body } = outline(map), fields = new Set();
  if (body === undefined || INHERITANCE.test(body)) return null;
  for (const { 0: name, index } of body.matchAll(NAME)) {
    if (name !== doc) continue;
    const rest = body.slice(index + name.length), [access, field] = FIELD.exec(rest) ?? [];
    if (access === undefined || field in {} || CALL.test(rest.slice(access.length))) return null;
    fields.add(field);
  }
  return [...fields];
}

// Keeping the text of the numbers that code leaves alone. Programs import this module as "./digits.js".
//
// A double forgets the zero of `1.50` and the last digits of a 64-bit id, and has no identity by which to
// follow it. So `read` notes where each such number stood, and `write` gives an equal number that text again if
// it stands in the same place, or in a copy of it, or is too long to be equal by chance. JSON that has no such
// number is only searched for one, and is then parsed and written as usual.

const { parse, rawJSON, stringify } = JSON;
const { is } = Object;

// Which numbers to keep: a quick test for text that may have one, and a pattern that finds all that may be one.
// Both look only where a value can start, so the digits of ids and hashes do not slow them. A match inside a
// string does no harm.
const ANY_NUMBER = {
  // Many digits, an exponent, an idle zero, a tiny fraction, or minus zero.
  start: /[:,[]\s*[-\d](?:[\d.]{15}|[\d.]*[eE]|\d*\.(?:\d*0(?!\d)|0{6})|(?<=-)0[^\d.])/,
  pattern: /[:,[]\s*(-?[\d.]{16,}|-?\d+\.\d*0|-?\d[\d.]*[eE][-+]?\d+|-?0\.0{6}\d+|-0)(?=\s*[,}\]])/g,
};
export const LONG_INTEGER = {
  start: /[:,[]\s*[-\d]\d{15}/,
  pattern: /[:,[]\s*(-?\d{16,})(?=\s*[,}\]])/g,
};
const LONG_NUMBER_IN_KEY = /\d(?:\.\d+)?e\+\d+|\d{16,}/g;

const ELEMENT = Symbol(); // the name of every place in an array
const TELLING_LENGTH = 15;
const PLAIN_VALUES_KEPT = 8;
// So that rows can stream through in any number. Past it, the places of the later half are forgotten.
const MAX_VALUES = 50_000;

const ADVICE = 'Use tidemill.exact(object, "field"), which gives its exact text';

/** An object or array as it was read, with the texts of those members whose values are in `places`. */
class Original {
  texts = new Map();

  constructor(holder) {
    this.members = Array.isArray(holder) ? [...holder] : { ...holder };
  }

  /** How many of the holder's members it has too. */
  likeness(holder) {
    return Object.keys(holder).filter((name) => is(holder[name], this.members[name])).length;
  }

  /** Whether none of its elements can have moved in the array. */
  starts(array) {
    return this.members.every((it, index) => !this.texts.has(`${index}`) || is(it, array[index]));
  }
}

const places = new Map(); // value → name → text → the first Original that had it so
let originals = new WeakMap(); // by holder
const exactTexts = new Set(); // that `exact` has given out
// The first values that were read before any odd number was. They may have an equal one.
const plainValues = new Array(PLAIN_VALUES_KEPT).fill(null);
let plainCount = 0;

/** Start afresh, for another invocation or document. */
export function forgetDigits() {
  while (plainCount > 0) plainValues[--plainCount] = null;
  if (places.size === 0) return;
  places.clear();
  exactTexts.clear();
  originals = new WeakMap();
}

export const hasDigits = () => places.size > 0;

const isInteger = (text) => /^-?\d+$/.test(text);
const isOdd = (text) => `${+text}` !== text || (isInteger(text) && !Number.isSafeInteger(+text));

const searchable = (json) => json.charCodeAt(0) > 0x39 ? json : `[${json}]`; // it may be a bare number

/** If not, JSON.parse and JSON.stringify leave each of its numbers as it is. */
export const mayHaveOddNumber = (json) => ANY_NUMBER.start.test(searchable(json));

/** As JSON.parse. */
export function read(json, kept = ANY_NUMBER) {
  const searched = searchable(json);
  if (kept.start.test(searched) && makePlaces(searched, kept.pattern)) {
    while (plainCount > 0) notePlain(plainValues[--plainCount]);
    return parse(json, function (name, value, { source }) {
      if (places.has(value)) note(this, name, source);
      return value;
    });
  }
  const value = parse(json);
  if (places.size) notePlain(value);
  else if (plainCount < PLAIN_VALUES_KEPT) plainValues[plainCount++] = value;
  return value;
}

/** For the odd numbers in the text. Says whether it has any. */
function makePlaces(json, pattern) {
  if (places.size > MAX_VALUES) {
    for (const value of [...places.keys()].slice(MAX_VALUES / 2)) places.delete(value);
  }
  let hasOdd = false;
  for (const [, text] of json.matchAll(pattern)) {
    if (!isOdd(text) || Number.isNaN(+text)) continue;
    hasOdd = true;
    if (!places.has(+text)) places.set(+text, new Map());
  }
  return hasOdd;
}

function note(holder, name, text) {
  if (!originals.has(holder)) originals.set(holder, new Original(holder));
  const original = originals.get(holder), names = places.get(holder[name]);
  original.texts.set(name, text);
  const place = Array.isArray(holder) ? ELEMENT : name;
  if (!names.has(place)) names.set(place, new Map());
  if (!names.get(place).has(text)) names.get(place).set(text, original);
}

/** So that its 5 does not take on the spelling of another document's 5.0. */
function notePlain(root) {
  const holders = new Set([root]);
  for (const holder of holders) {
    if (typeof holder !== "object" || holder === null || ArrayBuffer.isView(holder)) continue;
    for (const [name, value] of Object.entries(holder)) {
      if (typeof value === "object") holders.add(value);
      else if (places.has(value) && Math.abs(value) < 2 ** 53) note(holder, name, `${value}`);
    }
  }
}

/** As JSON.stringify. */
export function write(root) {
  if (places.size === 0) return stringify(root);
  const arrays = new Map();
  return stringify(root, function (name, value) {
    const text = places.has(value) && textOf(this, name, value, arrays);
    return text ? rawJSON(text) : value;
  });
}

/** `tidemill.exact`: the text that a member was read with. */
export function exact(holder, name) {
  const value = holder[name];
  if (typeof value === "string") return value;
  if (typeof value !== "number") throw new TypeError(`tidemill.exact: ${name} is not a number`);
  const text = (places.has(value) && textOf(holder, `${name}`, value, new Map())) || `${value}`;
  if (places.size) exactTexts.add(text.replace("-", ""));
  return text;
}

/** `arrays` remembers which original each array lines up with. */
function textOf(holder, name, value, arrays) {
  const isArray = Array.isArray(holder), names = places.get(value);
  let candidates = names.get(isArray ? ELEMENT : name), original = originals.get(holder);
  if (isArray) {
    if (!arrays.has(holder)) {
      arrays.set(
        holder,
        (original ? [original] : [...candidates?.values() ?? []]).find((it) => it.starts(holder)),
      );
    }
    original = arrays.get(holder);
  }
  if (original && is(original.members[name], value)) return original.texts.get(name);
  if (candidates === undefined) {
    if (`${value}`.length < TELLING_LENGTH && Number.isFinite(value)) return undefined;
    candidates = new Map([...names.values()].flatMap((texts) => [...texts]));
  }
  let texts = [...candidates.keys()].filter((text) => is(+text, value));
  if (texts.length > 1 && !isArray) {
    const scores = texts.map((text) => candidates.get(text).likeness(holder)), best = Math.max(...scores);
    texts = texts.filter((_, index) => scores[index] === best);
  }
  if (texts.length > 1 && Math.abs(value) >= 2 ** 53) {
    throw new RangeError(
      `JavaScript cannot tell ${texts[0]} from ${texts[1]}, so this could be either. ${ADVICE}`,
    );
  }
  return texts[0];
}

/** Refuse a key that has a rounded integer in it, unless `trusted` has those digits too. */
export function refuseRounded(key, trusted = "") {
  if (places.size === 0) return;
  for (const [digits] of key.matchAll(LONG_NUMBER_IN_KEY)) {
    if (`${+digits}` !== digits || exactTexts.has(digits) || trusted.includes(digits)) continue;
    for (const texts of [+digits, -digits].flatMap((value) => [...places.get(value)?.values() ?? []])) {
      const source = [...texts.keys()].find((text) => isInteger(text) && `${+text}` !== text);
      if (source === undefined) continue;
      throw new RangeError(
        `The key has ${digits} in it, which is JavaScript's rounding of ${source}. ${ADVICE}`,
      );
    }
  }
}

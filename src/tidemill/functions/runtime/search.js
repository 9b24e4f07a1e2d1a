// couchbase.searchQuery() and the builders of its queries. A search runs as SQL++, within the invocation.

import { EventingError } from "./errors.js";
import { N1QL } from "./queries.js";

const DEFAULT_SIZE = 10;

/** A query in the JSON of the Search service. Each option is a method that sets a member and chains. */
function query(members, options = {}) {
  const built = { toJSON: () => members };
  for (const [method, set] of Object.entries({ boost: "boost", ...options })) {
    built[method] = (...values) => {
      if (typeof set === "string") members[set] = values[0];
      else set(members, ...values);
      return built;
    };
  }
  return built;
}

const FIELD = { field: "field" };
const FUZZY = { ...FIELD, fuzziness: "fuzziness", prefixLength: "prefix_length" };

const bound = (name, usuallyInclusive) => (members, value, inclusive = usuallyInclusive) =>
  Object.assign(members, { [name]: value, [`inclusive_${name}`]: inclusive });
const range = (low, high) => () =>
  query({}, { ...FIELD, [low]: bound(low, true), [high]: bound(high, false) });
const adding = (name) => (members, ...queries) => members[name].push(...queries.flat());
const addingTo = (name, list) => (members, ...queries) =>
  adding(list)(members[name] ??= { [list]: [] }, queries.flat());

function unsupported(name) {
  return () => {
    throw new EventingError(
      `couchbase.SearchQuery.${name} is not supported: Tidemill has no geographic search`,
    );
  };
}

export const SearchQuery = {
  match: (match) => query({ match }, { ...FUZZY, analyzer: "analyzer", operator: "operator" }),
  matchPhrase: (text) => query({ match_phrase: text }, { ...FIELD, analyzer: "analyzer" }),
  phrase: (...terms) => query({ terms: terms.flat() }, FIELD),
  term: (term) => query({ term }, FUZZY),
  prefix: (prefix) => query({ prefix }, FIELD),
  regexp: (regexp) => query({ regexp }, FIELD),
  wildcard: (wildcard) => query({ wildcard }, FIELD),
  queryString: (text) => query({ query: text }),
  booleanField: (bool) => query({ bool }, FIELD),
  numericRange: range("min", "max"),
  termRange: range("min", "max"),
  dateRange: range("start", "end"),
  docIds: (...ids) => query({ ids: ids.flat() }, { addDocIds: adding("ids") }),
  conjuncts: (...queries) => query({ conjuncts: queries.flat() }, { and: adding("conjuncts") }),
  disjuncts: (...queries) => query({ disjuncts: queries.flat() }, { or: adding("disjuncts"), min: "min" }),
  boolean: () =>
    query({}, {
      must: addingTo("must", "conjuncts"),
      should: addingTo("should", "disjuncts"),
      mustNot: addingTo("must_not", "disjuncts"),
      shouldMin: (members, min) => Object.assign(members.should ??= { disjuncts: [] }, { min }),
    }),
  matchAll: () => query({ match_all: null }),
  matchNone: () => query({ match_none: null }),
  geoDistance: unsupported("geoDistance"),
  geoBoundingBox: unsupported("geoBoundingBox"),
  geoPolygon: unsupported("geoPolygon"),
};

/** The index is named after its collection: `bucket`, or `bucket.scope.collection`. */
export function searchQuery(index, wanted, options = {}) {
  if (typeof index !== "string" || /[`\\*]/.test(index) || typeof wanted !== "object" || wanted === null) {
    throw new EventingError(
      "couchbase.searchQuery takes the name of a collection, and a couchbase.SearchQuery",
    );
  }
  const parts = index.split(".");
  const path = parts.length < 3 ? [index] : [parts.slice(0, -2).join("."), ...parts.slice(-2)];
  const request = { size: options.limit ?? DEFAULT_SIZE, ...options, query: wanted };
  const keyspace = path.map((part) => `\`${part}\``).join(".");
  return N1QL(
    `SELECT RAW OBJECT_PUT(SEARCH_META(), "index", $index) FROM ${keyspace} AS d WHERE SEARCH(d, $request)`,
    { index, request },
  );
}

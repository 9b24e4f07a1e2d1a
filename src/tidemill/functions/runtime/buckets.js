// Bucket bindings: as maps, and through the `couchbase.get` family.

import { read, refuseRounded } from "./digits.js";
import { EventingError, explained, KVError } from "./errors.js";
import { wellFormed } from "./host.js";
import { note, transaction } from "./transaction.js";
import { checkKey, DELETED, JSON_KIND, jsonOf, Page, parseVerbatim, stringify, Version } from "./values.js";

const MAX_EXPIRY = 2 ** 32 - 1;
const MISSING = "The document key does not exist on the server";
const FAILURES = {
  key_not_found: [1, "LCB_KEY_ENOENT", MISSING],
  key_already_exists: [2, "LCB_KEY_EEXISTS", "The document key already exists in the server."],
  cas_mismatch: [2, "LCB_KEY_EEXISTS", "The document key exists with a CAS value different than specified"],
  not_number: [6, "LCB_DELTA_BADVAL", "counter value cannot be parsed as a number"],
  field_already_exists: [201, "LCB_ERR_SUBDOC_PATH_EXISTS", "The document path already exist"],
  field_not_found: [192, "LCB_ERR_SUBDOC_PATH_NOT_FOUND", MISSING],
};
const WRITING = "Writing to source bucket is forbidden";
const DELETING = "Delete from source bucket is forbidden";

const bindings = new WeakMap();

function failure(flag) {
  const [code, name, desc] = FAILURES[flag];
  return { success: false, error: { code, name, desc, [flag]: true } };
}

class Binding {
  constructor(alias, { bucket, scope, collection, writable }) {
    Object.assign(this, { alias, bucket, scope, collection, writable });
  }

  /** The id of the collection that is meant. `keyspace` fills in wildcards. */
  resolve(keyspace) {
    const running = transaction();
    const known = running.request.collections;
    let name = this.alias, { scope, collection } = this;
    if (collection === "*") {
      scope = scope === "*" ? wildcardPart(keyspace, "scope_name") : scope;
      collection = wildcardPart(keyspace, "collection_name");
      name = stringify([this.bucket, scope, collection]);
      if (known[name] === undefined) {
        const [{ id, piped, max_ttl }] = running.ask("resolve", [this.bucket, scope, collection]);
        known[name] = id;
        if (piped) running.piped.add(id);
        if (max_ttl) running.maxTtls.set(id, max_ttl);
      }
    }
    const id = known[name];
    if (id === null) {
      const desc = `The collection ${this.bucket}.${scope}.${collection} does not exist`;
      throw new KVError({ code: 211, name: "LCB_ERR_COLLECTION_NOT_FOUND", desc });
    }
    return id;
  }

  resolveAsMap(refusal) {
    if (this.collection === "*") {
      throw new EventingError(
        "Map accessor is not allowed for wild card keyspace binding. Please use advance keyspace accessor",
      );
    }
    this.permit(refusal);
    return this.resolve();
  }

  permit(refusal) {
    if (!refusal || this.writable) return;
    const keyspace = `${this.bucket}.${this.scope}.${this.collection}`;
    throw explained(new EventingError(refusal), `${this.alias} is a read-only binding to ${keyspace}`);
  }
}

function wildcardPart(keyspace, part) {
  if (typeof keyspace?.[part] === "string") return keyspace[part];
  throw new EventingError(`Inconsistent wildcard usage. ${part} should be provided in the meta object`);
}

function readLive(id, key) {
  const version = transaction().read(id, key);
  return version.isLive() ? version : undefined;
}

function write(id, key, version) {
  checkKey(key);
  const running = transaction();
  if (running.request.views.includes(id)) {
    throw new EventingError("The collection is a materialized view, which changes only with its sources");
  }
  refuseRounded(key, running.triggerKey);
  return running.write(id, key, version);
}

/** A new body. In a write-back, the flags, the xattrs and an expiry that the call does not name stay. */
function replacement(id, key, value, expiry) {
  const version = Version.of(value, expiry), old = transaction().replacedByWriteBack(id, key);
  if (old) version.inherit(old, { expiry: expiry === undefined });
  return version;
}

/** The object that a bucket alias names, and the functions that stand in for subscripts (see subscripts.py). */
export function bucketMap(alias, description, missingKeysThrow) {
  const binding = new Binding(alias, description);
  function present(id, key) {
    const version = readLive(id, key);
    if (version || !missingKeysThrow) return version;
    throw new KVError(failure("key_not_found").error);
  }
  function get(key) {
    return typeof key === "symbol" ? undefined : present(binding.resolveAsMap(), `${key}`)?.value;
  }
  function set(key, value) {
    const id = binding.resolveAsMap(WRITING);
    write(id, key, replacement(id, key, value));
    return true;
  }
  const map = new Proxy({}, {
    get: (_, key) => get(key),
    has: (_, key) => typeof key !== "symbol" && readLive(binding.resolveAsMap(), key) !== undefined,
    set: (_, key, value) => set(`${key}`, value),
    deleteProperty(_, key) {
      const id = binding.resolveAsMap(DELETING);
      if (missingKeysThrow) present(id, key);
      write(id, `${key}`, new Version(DELETED, ""));
      return true;
    },
  });
  bindings.set(map, binding);
  return { map, reader: get, writer: (key) => new Assignable(set, key) };
}

class Assignable {
  constructor(set, key) {
    this.set = set;
    this.key = key;
  }

  set $(value) {
    this.set(`${this.key}`, value);
  }
}

/** The document that an advanced accessor's first two arguments name. */
class Target {
  constructor(map, meta, refusal) {
    const binding = bindings.get(map);
    if (binding === undefined) throw new TypeError("The first argument must be a bucket binding");
    if (typeof meta !== "object" || meta === null) throw new TypeError("meta must be an object");
    if (typeof meta.id !== "string" || meta.id === "") {
      throw new TypeError("meta.id must be a non-empty string");
    }
    if (meta.cas !== undefined && typeof meta.cas !== "string") {
      throw new TypeError("meta.cas must be a string");
    }
    binding.permit(refusal);
    this.key = meta.id;
    this.cas = meta.cas;
    this.expiry = meta.expiry_date === undefined ? undefined : secondsOf(meta.expiry_date);
    this.id = binding.resolve(meta.keyspace);
  }

  read() {
    return readLive(this.id, this.key);
  }

  /** Why a change that needs the document, and obeys `meta.cas`, cannot be made. */
  obstacle() {
    const version = this.read();
    if (version === undefined) return failure("key_not_found");
    const stale = this.cas && this.cas !== "0" && this.cas !== transaction().casOf(version);
    if (stale) note("bkt_ops_cas_mismatch_count");
    return stale ? failure("cas_mismatch") : undefined;
  }

  withBody(doc) {
    if (doc === undefined) throw new TypeError("The document must not be undefined");
    return replacement(this.id, this.key, doc, this.expiry);
  }

  write(version, options) {
    version.recursive = option(options, "self_recursion");
    return this.success(write(this.id, this.key, version));
  }

  success(version) {
    const meta = { id: this.key, cas: transaction().casOf(version) };
    if (version.expiry !== 0) meta.expiry_date = new Date(version.expiry * 1000);
    return { meta, success: true };
  }

  /** Let the server work on the paths of the version that this transaction sees. */
  subDocument(question, specs) {
    if (!Array.isArray(specs) || !specs.every((spec) => typeof spec?.operation === "string")) {
      throw new TypeError("The specs must be an array of LookupInSpec or MutateInSpec values");
    }
    const version = this.read(), { kind, text, flags } = version;
    const xattrs = transaction().xattrsOf(this.id, this.key, version);
    const request = { key: this.key, kind, flags, xattrs, specs };
    const [answer, ...parts] = transaction().ask(question, request, text);
    if (answer.error) throw new KVError({ code: 203, name: "LCB_ERR_SUBDOC", desc: answer.error });
    return [answer, parts];
  }
}

function secondsOf(date) {
  if (!(date instanceof Date)) throw new TypeError("meta.expiry_date must be a Date");
  const seconds = Math.floor(date.getTime() / 1000);
  if (!(seconds <= MAX_EXPIRY)) throw new TypeError("meta.expiry_date must be a valid date before 2106");
  return date.getTime() === 0 ? 0 : Math.max(seconds, 1);
}

function option(options, name) {
  const value = options?.[name] ?? false;
  if (typeof value !== "boolean") throw new TypeError(`The option ${name} must be a boolean`);
  return value;
}

function count(map, meta, step) {
  const target = new Target(map, meta, WRITING);
  const old = target.read() ?? new Version(JSON_KIND, "{}");
  const doc = old.kind === JSON_KIND ? parseVerbatim(old.text) : null;
  if (typeof doc !== "object" || doc === null || Array.isArray(doc) || JSON.isRawJSON(doc)) {
    return failure("not_number");
  }
  const { count: stored = 0 } = doc;
  const before = JSON.isRawJSON(stored) ? Number(stored.rawJSON) : stored; // such as 5.0
  if (!Number.isSafeInteger(before) || !Number.isSafeInteger(before + step)) return failure("not_number");
  doc.count = before + step;
  const result = target.write(new Version(JSON_KIND, stringify(doc), old.expiry, old.flags, old.xattrs));
  result.doc = { count: doc.count };
  return result;
}

function spec(operation, path, options, value) {
  if (typeof path !== "string") throw new TypeError("A path must be a string");
  return { operation, path, value, xattr: option(options, "xattrs"), create: option(options, "create_path") };
}

const valueSpec = (operation) => (path, value, options) =>
  spec(operation, path, options, wellFormed(jsonOf(value)));

export const accessors = {
  get(map, meta, options) {
    const target = new Target(map, meta);
    option(options, "cache");
    const version = target.read();
    if (version === undefined) return failure("key_not_found");
    const result = target.success(version);
    result.meta.datatype = version.kind === JSON_KIND ? "json" : "binary";
    result.doc = version.value;
    return result;
  },
  insert(map, meta, doc, options) {
    const target = new Target(map, meta, WRITING);
    const version = target.withBody(doc);
    return target.read() ? failure("key_already_exists") : target.write(version, options);
  },
  upsert(map, meta, doc, options) {
    const target = new Target(map, meta, WRITING);
    return target.write(target.withBody(doc), options);
  },
  replace(map, meta, doc, options) {
    const target = new Target(map, meta, WRITING);
    const version = target.withBody(doc);
    return target.obstacle() ?? target.write(version, options);
  },
  delete(map, meta) {
    const target = new Target(map, meta, DELETING);
    return target.obstacle() ?? target.write(new Version(DELETED, ""));
  },
  touch(map, meta) {
    const target = new Target(map, meta, "Touch operation is forbidden");
    const old = target.read();
    if (old === undefined) return failure("key_not_found");
    return target.write(
      new Version(old.kind, old.text, target.expiry, old.flags, old.xattrs).derivedFrom(old),
    );
  },
  increment: (map, meta) => count(map, meta, 1),
  decrement: (map, meta) => count(map, meta, -1),
  lookupIn(map, meta, specs) {
    const target = new Target(map, meta);
    const version = target.read();
    if (version === undefined) return failure("key_not_found");
    const [{ found }] = target.subDocument("look_up", specs);
    const doc = found.map((text) =>
      text === null ? { success: false } : { value: read(text), success: true }
    );
    return { ...target.success(version), doc };
  },
  mutateIn(map, meta, specs, options) {
    const target = new Target(map, meta, WRITING);
    const obstacle = target.obstacle();
    if (obstacle) return obstacle;
    const [{ refused }, columns] = target.subDocument("mutate", specs);
    if (refused) return failure(refused);
    const old = target.read(), version = new Page(columns).version(0).derivedFrom(old);
    version.expiry = target.expiry ?? old.expiry;
    return target.write(version, options);
  },
  LookupInSpec: { get: (path, options) => spec("get", path, options) },
  MutateInSpec: {
    insert: valueSpec("insert"),
    upsert: valueSpec("upsert"),
    replace: valueSpec("replace"),
    remove: (path, options) => spec("remove", path, options),
    arrayAppend: valueSpec("array_append"),
    arrayPrepend: valueSpec("array_prepend"),
    arrayInsert: valueSpec("array_insert"),
    arrayAddUnique: valueSpec("array_add_unique"),
  },
};

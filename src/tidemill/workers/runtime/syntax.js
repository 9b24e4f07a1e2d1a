// Compiles scripts without running them. Only V8's inspector tells where a syntax error is.

import { Session } from "node:inspector/promises";
import { receive, send } from "./wire.js";

async function withoutTypes(source) {
  const { stripTypeScriptTypes } = await import("node:module");
  try {
    return { source: stripTypeScriptTypes(source) };
  } catch (stripping) {
    let message = stripping.message;
    try {
      stripTypeScriptTypes(source, { mode: "transform" });
    } catch (transforming) {
      message = transforming.message; // this one says where
    }
    const [, line = 1, column = 1] = /\.ts:(\d+):(\d+)\s*$/.exec(message) ?? [];
    return { error: [message.split(/\n| at file:/)[0], Number(line), Number(column)] };
  }
}

const session = new Session();
session.connect();
await session.post("Runtime.enable");

async function check(text, prefix, typescript) {
  const { source, error } = typescript ? await withoutTypes(prefix + text) : { source: prefix + text };
  const columnOf = (line, column) => line === 1 ? column - prefix.length : column;
  if (error) return { error: [error[0], error[1], columnOf(error[1], error[2])] };
  const request = { expression: source, sourceURL: "", persistScript: false };
  const { exceptionDetails: fault } = await session.post("Runtime.compileScript", request);
  if (!fault) return { source: source.slice(prefix.length) };
  const line = fault.lineNumber + 1;
  return {
    error: [fault.exception.description.split("\n")[0], line, columnOf(line, fault.columnNumber + 1)],
  };
}

const { source, prefix, typescript } = JSON.parse(receive()[0]);
send([JSON.stringify(await check(source, prefix, typescript))]);
Deno.exit(0);

import { ask } from "./host.js";

export function run(request, parts) {
  return [globalThis.main(request, ask), ...parts];
}

export function interrupted() {
  return ["interrupted"];
}

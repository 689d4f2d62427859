// An agent's settings. The daemon masks secrets before they get here.

import { agentPath, get } from "./api.js";
import { h } from "./dom.js";
import { empty, table } from "./parts.js";
import { liveTab } from "./store.js";

const SOURCES = { "kind-default": "Its adapter", instance: "You", "invocation-override": "Ostler" };

export const config = liveTab(
  (name, signal) => /** @type {Promise<Api<"ConfigEntries">>} */ (get(`${agentPath(name)}/config`, signal)),
  ({ entries }, name) => {
    if (entries.length === 0)
      return empty("Nothing is set", "Set a key in a terminal.", `ostler agent config set ${name} KEY VALUE`);
    const rows = entries.map(({ key, value, source }) => [
      h("code", "wrap", key),
      h("code", "wrap", value),
      h("span", "muted", SOURCES[source]),
    ]);
    return table(["Key", "Value", "~Set by"], rows);
  },
);

// `schemas` is generated from the daemon's OpenAPI document, so the page is checked against the Rust types.
type Schemas = import("../../target/page/schemas").components["schemas"];
type Api<Name extends keyof Schemas> = Schemas[Name];
type Tab = (name: string, signal: AbortSignal) => Node;

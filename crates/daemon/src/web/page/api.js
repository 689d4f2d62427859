// The HTTP API. Streams are read with `fetch`, since `EventSource` cannot send a token.

const TOKEN = "ostler.token";
const LONGEST_WAIT_MS = 2000;

/** The daemon answered, and said no. Any other error means that it could not be reached. */
export class Refusal extends Error {
  /** @param {number} status @param {Api<"Problem">} problem */
  constructor(status, { error }) {
    super([error.message, error.hint].filter(Boolean).join("; "));
    this.status = status;
  }
}

/** @param {unknown} error */
export const explain = (error) => (error instanceof Refusal ? error.message : "The daemon cannot be reached.");

/** @param {string} token */
export const keepToken = (token) => localStorage.setItem(TOKEN, token);

/** @param {string} name */
export const agentPath = (name) => `agents/${encodeURIComponent(name)}`;

/** @param {string} path @param {Record<string, string | number | boolean | null | undefined>} query */
export function withQuery(path, query) {
  const given = Object.entries(query).filter(([, value]) => value || value === 0);
  return `${path}?${new URLSearchParams(given.map(([key, value]) => [key, String(value)]))}`;
}

/** @param {string} path @param {RequestInit} options */
export async function send(path, options) {
  const authorization = `Bearer ${encodeURIComponent(localStorage.getItem(TOKEN) ?? "")}`;
  const response = await fetch(`api/v1/${path}`, { ...options, headers: { authorization, ...options.headers } });
  if (!response.ok) throw new Refusal(response.status, await response.json());
  return response;
}

/** @template T @param {string} path @param {AbortSignal} [signal] @returns {Promise<T>} */
export const get = async (path, signal) => (await send(path, { signal })).json();

/** @template T @param {string} method @param {string} path @param {unknown} [body] @returns {Promise<T>} */
export const change = async (method, path, body) => (await send(path, { method, body: JSON.stringify(body) })).json();

/** The server-sent events of a response, each of which has one line of data. @param {Response} response */
export async function* events(response) {
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let read = await reader?.read(); read?.value; read = await reader?.read()) {
    const blocks = (rest + read.value).split("\n\n");
    rest = blocks.pop() ?? "";
    for (const lines of blocks.map((block) => block.split("\n"))) {
      const [id, event, data] = ["id: ", "event: ", "data: "].map((field) =>
        lines.find((line) => line.startsWith(field))?.slice(field.length),
      );
      if (data && event === "error") throw new Refusal(response.status, JSON.parse(data));
      if (data) yield { id, isEnd: event === "end", data: JSON.parse(data) };
    }
  }
}

/** @param {number} failures */
export const backOff = (failures) =>
  new Promise((resolve) => setTimeout(resolve, Math.min(100 * 2 ** failures, LONGEST_WAIT_MS)));

/** @param {AbortSignal} signal */
function visible(signal) {
  return new Promise((resolve) =>
    document.hidden ? document.addEventListener("visibilitychange", resolve, { once: true, signal }) : resolve(null),
  );
}

/**
 * Follows a stream until `signal`, going on from where it broke off. A hidden tab lets go of it: nobody is watching,
 * and a browser allows all its tabs only six connections to one host.
 * @template T
 * @param {string} path
 * @param {AbortSignal} signal
 * @param {{ message: (data: T) => void, opened?: () => Promise<void>, failed?: (error: unknown) => void }} on
 */
export async function follow(path, signal, on) {
  /** @type {Record<string, string>} */
  const headers = {};
  for (let failures = 0; !signal.aborted; failures++) {
    await visible(signal);
    const attempt = new AbortController();
    const until = AbortSignal.any([signal, attempt.signal]);
    document.addEventListener("visibilitychange", () => attempt.abort(), { signal: until });
    try {
      const response = await send(path, { signal: until, headers });
      failures = 0;
      await on.opened?.();
      for await (const { id, isEnd, data } of events(response)) {
        if (id) headers["last-event-id"] = id;
        if (!isEnd && !signal.aborted) on.message(data);
      }
      throw new Error("the stream ended");
    } catch (error) {
      if (!until.aborted) on.failed?.(error);
      if (error instanceof Refusal && error.status < 500) return;
    } finally {
      attempt.abort();
    }
    await backOff(failures);
  }
}

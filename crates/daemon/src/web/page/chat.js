// Taking turns with an agent. A conversation goes on while another view is shown.

import { agentPath, backOff, change, events, explain, Refusal, send } from "./api.js";
import { batched, h, patch } from "./dom.js";
import { count, dollars, sentence } from "./format.js";
import { empty, toast } from "./parts.js";

const REJOINS = 10;

/**
 * @typedef {object} Turn
 * @property {string} message
 * @property {{ kind: string, text: string }[]} parts
 * @property {{ id: unknown, title: string }} [question]
 * @property {Api<"Mark">} [mark]
 * @property {string} [id]
 * @property {AbortController} [open] Present until the turn is over.
 */
/** @typedef {{ session: string, turns: Turn[], draw: () => void }} Conversation */

/** @type {Map<string, Conversation>} */
const conversations = new Map();

/** @param {Turn} turn @param {Api<"Update">} update */
function apply(turn, update) {
  const last = turn.parts.at(-1);
  if ("begun" in update) {
    // A rejoined turn is told again from its start.
    if (turn.mark) turn.parts = [];
    turn.mark = update.begun;
  } else if ("permission" in update) turn.question = update.permission;
  else if (!("text" in update))
    turn.parts.push({ kind: "aside", text: "note" in update ? update.note : update.activity });
  else if (last?.kind === "reply") last.text += update.text;
  else turn.parts.push({ kind: "reply", text: update.text });
}

/** @param {Turn} turn @param {Api<"TurnOutcome">} outcome */
function conclude(turn, { stop_reason, usage, cut_short }) {
  if (cut_short) throw new Refusal(200, { error: cut_short });
  const cost = `${count(usage.input_tokens)} in · ${count(usage.output_tokens)} out · ${dollars(usage.dollars)}`;
  const text = [stop_reason !== "end_turn" && sentence(stop_reason), usage.metered && cost].filter(Boolean).join(" · ");
  if (text) turn.parts.push({ kind: "aside", text });
}

/** @param {string} name @param {Conversation} conversation @param {Turn} turn */
async function take(name, conversation, turn) {
  for (let tries = 0; turn.open; tries++) {
    try {
      const body = JSON.stringify({ message: turn.message, session: conversation.session, rejoin: turn.mark });
      const response = await send(`${agentPath(name)}/turns`, { method: "POST", body, signal: turn.open.signal });
      turn.id = response.headers.get("location")?.split("/").pop();
      for await (const { isEnd, data } of events(response)) {
        if (isEnd) return conclude(turn, data);
        apply(turn, data);
        conversation.draw();
      }
      throw new Error("the stream broke off");
    } catch (error) {
      if (turn.open.signal.aborted) return turn.parts.push({ kind: "aside", text: "Cancelled" });
      if (error instanceof Refusal || !turn.mark || tries === REJOINS) throw error;
      await backOff(tries);
    }
  }
}

/** @param {Turn} turn @param {unknown} reaction */
const react = (turn, reaction) => change("POST", `turns/${turn.id}`, reaction).catch((it) => toast(explain(it), "bad"));

/** @param {Turn} turn @param {() => void} draw */
function show(turn, draw) {
  const { message, parts, question, open } = turn;
  const answer = (/** @type {boolean} */ allow) => {
    const onclick = () => {
      react(turn, { permit: { id: question?.id, allow } });
      turn.question = undefined;
      draw();
    };
    return h("button", { type: "button", class: "button", onclick }, allow ? "Allow" : "Deny");
  };
  return h(
    "div",
    "turn",
    h("div", "said", message),
    parts.map(({ kind, text }) => h("div", kind, text)),
    open &&
      question &&
      h(
        "div",
        "question",
        h("span", "", "Allow ", h("b", "", question.title), "?"),
        h("div", "actions", answer(false), answer(true)),
      ),
    open && !question && h("div", "aside working", "Working…"),
  );
}

/** @type {Tab} */
export function chat(name) {
  const conversation = conversations.get(name) ?? { session: "default", turns: [], draw() {} };
  conversations.set(name, conversation);
  const transcript = h("div", { class: "transcript", role: "log", "aria-label": "Conversation", tabindex: 0 });
  const input = h("textarea", { rows: 1, placeholder: `Message ${name}`, "aria-label": "Message" });
  const session = h("input", { value: conversation.session, required: true, maxlength: 200, spellcheck: "false" });
  const control = h("div");
  const current = () => conversation.turns.find((turn) => turn.open);

  conversation.draw = batched(() => {
    const wasAtEnd = transcript.scrollHeight - transcript.scrollTop - transcript.clientHeight < 40;
    const turns = conversation.turns.map((turn) => show(turn, conversation.draw));
    const invitation = "A message starts the agent if need be, and counts against its limits.";
    patch(transcript, turns.length > 0 ? turns : empty(`Talk to ${name}`, invitation));
    if (wasAtEnd) transcript.scrollTo(0, transcript.scrollHeight);
    const turn = current();
    const onclick = () => (turn?.id ? react(turn, "cancel") : turn?.open?.abort());
    const cancel = h("button", { type: "button", class: "button", onclick }, "Cancel");
    patch(control, turn ? cancel : h("button", "button primary", "Send"));
    session.disabled = Boolean(turn);
  });

  async function onsubmit(/** @type {Event} */ event) {
    event.preventDefault();
    if (current() || !input.value.trim()) return;
    /** @type {Turn} */
    const turn = { message: input.value, parts: [], open: new AbortController() };
    input.value = "";
    conversation.turns.push(turn);
    conversation.draw();
    await take(name, conversation, turn).catch((error) => turn.parts.push({ kind: "failure", text: explain(error) }));
    turn.open = undefined;
    conversation.draw();
  }

  const form = h("form", { class: "composer", onsubmit }, input, control);
  input.onkeydown = (event) => {
    if (event.key === "Enter" && !event.shiftKey && !event.isComposing) onsubmit(event);
  };
  session.onchange = () => {
    Object.assign(conversation, { session: session.value, turns: [] });
    conversation.draw();
  };
  conversation.draw();
  const hint = h("span", "muted", "A new name starts a new conversation.");
  return h("div", "", h("div", "toolbar", h("label", "field", "Session", session), hint), transcript, form);
}

// Numbers and times in words.

export const NONE = "—";

/** @param {Intl.NumberFormatOptions} options */
const numbers = (options) => new Intl.NumberFormat("en-US", options).format;
const CENTS = numbers({ style: "currency", currency: "USD" });
const FINE = numbers({ style: "currency", currency: "USD", minimumFractionDigits: 2, maximumFractionDigits: 4 });
const FINEST = numbers({ style: "currency", currency: "USD", minimumFractionDigits: 2, maximumFractionDigits: 6 });

export const count = numbers({ maximumFractionDigits: 0 });
export const short = numbers({ notation: "compact", maximumFractionDigits: 1 });

/** No amount but zero reads as $0.00. @param {number | null | undefined} micros */
export function dollars(micros) {
  if (micros === null || micros === undefined) return NONE;
  return (micros >= 1e5 ? CENTS : micros >= 1e3 ? FINE : FINEST)(micros / 1e6);
}

/** @param {Api<"Dimension">} dimension @param {number} value */
export const amount = (dimension, value) => (dimension === "dollars" ? dollars(value) : `${short(value)} tokens`);

/** By the hour, in dollars if there is a price. @param {Api<"Rate">} rate */
export function pace({ dollars_per_hour, tokens_per_hour }) {
  return dollars_per_hour
    ? `${dollars(dollars_per_hour)}/h`
    : tokens_per_hour
      ? `${short(tokens_per_hour)} tokens/h`
      : NONE;
}

/** @param {Api<"Gauge">} [nearest] */
export function timeLeft(nearest) {
  const seconds = nearest?.seconds_left;
  return nearest?.exhausted ? "Reached" : typeof seconds === "number" ? duration(seconds) : NONE;
}

/** @param {Api<"Usage">} usage */
export const tokensOf = (usage) => usage.cumulative_input_tokens + usage.cumulative_output_tokens;

/** @param {number} seconds */
function duration(seconds) {
  const minutes = Math.floor(seconds / 60);
  if (seconds < 60) return "under 1 min";
  if (minutes < 60) return `${minutes} min`;
  if (minutes < 48 * 60) return `${Math.floor(minutes / 60)} h${minutes % 60 ? ` ${minutes % 60} min` : ""}`;
  return `${count(minutes / 1440)} days`;
}

/** @param {Intl.DateTimeFormatOptions} options @returns {(at: string) => string} */
function times(options) {
  /** @type {Intl.DateTimeFormat | undefined} */
  let format;
  return (at) => {
    format ??= new Intl.DateTimeFormat("en-US", { hourCycle: "h23", ...options });
    return format.format(new Date(at));
  };
}

export const clock = times({ timeStyle: "medium" });
export const moment = times({ month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", second: "2-digit" });
export const day = times({ month: "short", day: "numeric", timeZone: "UTC" });

/** @param {string} word */
export const sentence = (word) => word.charAt(0).toUpperCase() + word.slice(1).replace(/[-_]/g, " ");

/** A message of the daemon's, as a sentence. A config key keeps its letter case. @param {string} text */
export const capital = (text) => text.replace(/^[a-z](?=[a-z]* )/, (first) => first.toUpperCase());

/** @param {number} number @param {string} noun */
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

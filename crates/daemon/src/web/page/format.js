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
  return (micros >= 1e6 ? CENTS : micros >= 1e4 ? FINE : FINEST)(micros / 1e6);
}

/** @param {Api<"Dimension">} dimension @param {number} value */
export const amount = (dimension, value) => (dimension === "dollars" ? dollars(value) : `${short(value)} tokens`);

/** @param {number} seconds */
export function duration(seconds) {
  const minutes = Math.round(seconds / 60);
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

/** @param {number} number @param {string} noun */
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

// Numbers and times in charts, spelt as spelling.py spells them in tables.
"use strict";

const DAY = 86400;
const USUAL_DIGITS = 4;

function spellNumber(value, digits = USUAL_DIGITS) {
  const size = Math.abs(value);
  if (size && (size < 1e-12 || size >= 1e21)) return String(Number(value.toPrecision(digits)));
  const kept = size >= 10 ** (digits - 1) ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: digits };
  return (value || 0).toLocaleString("en-US", kept);
}

// Returns a way to spell numbers by which these, where they differ, look different.
function spellingApart(...values) {
  const known = [...new Set(values.filter((value) => value != null))];
  let digits = USUAL_DIGITS;
  while (digits < 17 && new Set(known.map((value) => spellNumber(value, digits))).size < known.length) digits++;
  return (value) => spellNumber(value, digits);
}

function spellAge(seconds) {
  const counts = { d: seconds / DAY, h: (seconds % DAY) / 3600, m: (seconds % 3600) / 60, s: seconds < 3600 ? seconds % 60 : 0 };
  return Object.entries(counts).map(([unit, count]) => (count >= 1 ? `${Math.floor(count)}${unit}` : "")).join("") || "0s";
}

// The clock of a stream's time zone. Instants are in seconds.
function clockOf(timeZone) {
  const format = new Intl.DateTimeFormat("sv-SE", { timeZone, dateStyle: "short", timeStyle: "medium" });
  const reading = (instant) => format.format(instant * 1000);
  const offset = (instant) => Date.parse(`${reading(instant).replace(" ", "T")}Z`) / 1000 - Math.floor(instant);

  function spellOffset(instant) {
    const seconds = offset(instant);
    const length = new Date(Math.abs(seconds) * 1000).toISOString().slice(11, 19).replace(/:00$/, "");
    return `${seconds < 0 ? "-" : "+"}${length}`;
  }

  function repeats(instant) {
    const turnedBack = offset(instant - DAY) - offset(instant + DAY);
    return turnedBack > 0 && [-turnedBack, turnedBack].some((by) => reading(instant + by) === reading(instant));
  }

  const date = (instant) => reading(instant).slice(0, 10);
  const time = (instant) => reading(instant).slice(11).replace(/:00$/, "");
  const whichOne = (instant) => (repeats(instant) ? `UTC${spellOffset(instant)}` : "");
  return {
    date,
    time,
    whichOne,
    moment: (instant) => `${date(instant)} ${time(instant)} ${whichOne(instant)}`.trim(),
    iso: (instant) => `${date(instant)}T${time(instant)}${spellOffset(instant)}`,
  };
}

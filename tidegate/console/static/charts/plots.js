// What every chart has: axes, a size, and a tip that a mouse, a finger or the keyboard can move.
"use strict";

const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(name).trim();
const paint = (name) => () => colour(name);
const chartFont = (size = 12) => `${size}px ${getComputedStyle(document.body).fontFamily}`;

function axis(settings) {
  const grid = { stroke: paint("--rule"), width: 1 };
  return { stroke: paint("--soft"), font: chartFont(), grid, ticks: { show: false }, gap: 8, ...settings };
}

function valueAxis(settings) {
  // Ticks are round numbers, so each can have all its digits.
  const compact = new Intl.NumberFormat("en-US", { notation: "compact", maximumSignificantDigits: 15 });
  const values = (_, ticks) =>
    ticks.map(ticks.some((tick) => Math.abs(tick) >= 1e5) ? compact.format : (tick) => spellNumber(tick, 15));
  const size = (_, labels) => Math.max(46, 18 + 7 * Math.max(0, ...(labels ?? []).map((l) => l.length)));
  return axis({ values, size, ...settings });
}

// Returns the place in `[first, last]` that a key moves to, or undefined for any other key.
function placeAfter(event, place, first, last) {
  if (event.altKey || event.ctrlKey || event.metaKey) return undefined;
  const page = Math.ceil((last - first) / 10);
  const step = { ArrowLeft: -1, ArrowRight: 1, PageUp: -page, PageDown: page, Home: -Infinity, End: Infinity }[event.key];
  if (step === undefined) return undefined;
  event.preventDefault();
  return Math.min(last, Math.max(first, (place ?? last) + step));
}

const plots = (() => {
  const HEIGHT = 220;
  const drawn = new Map();
  // By `data-plot`. Each returns a chart's `options`, its `data`, and `describe` for a place's tip.
  const kinds = {};

  function addTip(box, plot, describe) {
    const tip = Object.assign(document.createElement("div"), { className: "tip", ariaLive: "polite" });
    plot.over.append(tip);
    (plot.hooks.setCursor ??= []).push(() => {
      const { idx, left } = plot.cursor;
      const text = idx == null || left < 0 ? "" : describe(idx).filter(Boolean).join("\n");
      if (tip.textContent !== text) tip.textContent = text;
      const fits = left + 14 + tip.offsetWidth < plot.over.clientWidth;
      const wanted = fits ? left + 14 : left - 14 - tip.offsetWidth;
      tip.style.left = `${Math.max(-plot.over.offsetLeft, wanted)}px`;
      // With no room on either side, it would hide what it describes.
      tip.classList.toggle("above", wanted < -plot.over.offsetLeft);
    });

    const [places] = plot.data;
    const inView = () => [
      places.findIndex((x) => x >= plot.scales.x.min),
      places.findLastIndex((x) => x <= plot.scales.x.max),
    ];
    const moveTo = (place) => plot.setCursor({ left: plot.valToPos(places[place], "x"), top: 1 });
    box.addEventListener("keydown", (event) => {
      const place = placeAfter(event, plot.cursor.idx, ...inView());
      if (place !== undefined) moveTo(place);
    });
    box.addEventListener("focus", () => box.matches(":focus-visible") && moveTo(inView()[1]));
    box.addEventListener("blur", () => plot.setCursor({ left: -10, top: -10 }));
    plot.over.addEventListener("pointerdown", ({ offsetX }) => plot.setCursor({ left: offsetX, top: 1 }));
  }

  function draw(box, size) {
    const chart = kinds[box.dataset.plot](box, JSON.parse(box.querySelector("script").textContent));
    // uPlot's own zoom knows only the mouse, and only one chart.
    const cursor = { y: false, points: { show: false }, bind: { mousedown: () => null, dblclick: () => null } };
    const plot = new uPlot({ ...size, cursor, legend: { show: false }, ...chart.options }, chart.data, box);
    addTip(box, plot, chart.describe);
    drawn.set(box, plot);
  }

  // A hidden chart has no width, and is drawn when it gets one.
  const sizes = new ResizeObserver((changes) => {
    for (const { target: box } of changes) {
      const size = { width: box.clientWidth, height: HEIGHT };
      if (!box.isConnected) {
        drawn.get(box)?.destroy();
        drawn.delete(box);
        sizes.unobserve(box);
      } else if (size.width && drawn.has(box)) {
        drawn.get(box).setSize(size);
      } else if (size.width) {
        draw(box, size);
      }
    }
  });

  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () =>
    drawn.forEach((plot) => plot.redraw()));

  return {
    kinds,
    of: (box) => drawn.get(box),
    drawWithin: (root) => root.querySelectorAll("[data-plot]").forEach((box) => sizes.observe(box)),
  };
})();

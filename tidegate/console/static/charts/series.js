// The chart of one metric of one series.
"use strict";

plots.kinds.series = (box, chart) => {
  const { zone } = box.dataset;
  const [clock, interval] = [clockOf(zone), Number(box.dataset.interval)];
  const half = interval / 2;
  const marked = new Set(chart.marked);
  const anomalies = chart.value.map((value, i) => (marked.has(i) ? value : null));
  // A value with no neighbour has no line to show it.
  const alone = chart.value.flatMap((value, i, all) =>
    value != null && all[i - 1] == null && all[i + 1] == null ? [i] : []);
  const oldValues = (i) => (chart.revised[i] ?? []).map(([old]) => old);
  const open = chart.estimates.filter((each) => each.is_open);
  const at = (i, estimates) => estimates.filter(({ start }) => start === chart.start[i]);
  const zoom = views.zoomOf(box, { clock, interval, starts: chart.start, overlap: chart.overlap });

  // The values set the scale. A few very wide bands would flatten them, so those run off it.
  function valueRange() {
    const [min, max] = zoom.range();
    const places = chart.start.flatMap((start, i) => (start >= min - half && start <= max + half ? [i] : []));
    const seen = (part) => places.flatMap(part).filter((v) => v != null).sort((a, b) => a - b);
    const estimated = (i) => at(i, open).flatMap((each) => [each.seen, each.estimate]);
    const values = seen((i) => [chart.value[i], ...oldValues(i), ...estimated(i)]);
    const [lower, upper] = ["lower", "upper"].map((end) =>
      seen((i) => [chart[end][i], ...at(i, open).map((each) => each[end])]));
    if (!values.length) return [0, 1];
    const [low, high] = [values[0], values.at(-1)];
    const room = (high - low) / 4;
    const usual = (part, otherwise) => part[part.length >> 1] ?? otherwise;
    const from = Math.max(Math.min(low, lower[0] ?? low), Math.min(low - room, usual(lower, low)));
    const to = Math.min(Math.max(high, upper.at(-1) ?? high), Math.max(high + room, usual(upper, high)));
    return uPlot.rangeNum(from, to, 0.05, true);
  }

  // A label's second line says what the first leaves out, wherever that changes.
  function timeLabels(plot, ticks, _, __, step) {
    const format = (parts) => new Intl.DateTimeFormat("en-US", { timeZone: zone, ...parts }).format;
    const [year, month, day] = [{ year: "numeric" }, { month: "short" }, { month: "short", day: "numeric" }]
      .map(format).map((spell) => (tick) => spell(tick * 1000));
    const [first, second] =
      step >= 365 * DAY ? [year, () => ""] : step >= 28 * DAY ? [month, year] : step >= DAY ? [day, year] : [clock.time, day];
    return ticks.map((tick, i) => {
      // After a clock change, uPlot may put one past the end.
      if (tick > plot.scales.x.max) return null;
      const changed = !i || second(tick) !== second(ticks[i - 1]);
      return `${first(tick)}\n${(step < DAY && clock.whichOne(tick)) || (changed ? second(tick) : "")}`;
    });
  }

  function describeEstimate({ age_seconds: age, seen, estimate, lower, upper }) {
    const number = spellingApart(lower, upper);
    const guess = estimate == null ? "no estimate" : `estimate ${number(estimate)} (${number(lower)} to ${number(upper)})`;
    return `After ${spellAge(age)}: seen ${seen == null ? "nothing" : number(seen)}, ${guess}`;
  }

  function describe(i) {
    const [value, expected, lower, upper] = ["value", "expected", "lower", "upper"].map((k) => chart[k][i]);
    const number = spellingApart(value, lower, upper, ...oldValues(i));
    const band = lower == null ? `up to ${number(upper)}` : upper == null ? `from ${number(lower)}` : `${number(lower)} to ${number(upper)}`;
    return [
      interval >= DAY ? clock.date(chart.start[i]) : clock.moment(chart.start[i]),
      value == null ? (at(i, open).length ? "Not published yet" : "No value") : `Value ${number(value)}${marked.has(i) ? ", an anomaly" : ""}`,
      chart.partial.includes(i) && "Partial: its bucket was not complete",
      expected != null && `Expected ${number(expected)}`,
      (lower ?? upper) != null && `Band ${band}`,
      ...(chart.revised[i] ?? []).map(([old, when]) =>
        `Revised ${clock.moment(when - (when % 60))}: ${old == null ? "had no value" : `was ${number(old)}`}`),
      ...at(i, chart.estimates).map(describeEstimate),
    ];
  }

  const edge = { stroke: paint("--band-edge"), width: chart.start.length > 500 ? 0.25 : 0.75, points: { show: false } };
  const options = {
    tzDate: (seconds) => uPlot.tzDate(new Date(seconds * 1000), zone),
    scales: { x: { range: zoom.range }, y: { range: valueRange } },
    axes: [
      axis({
        grid: { show: false },
        size: 44,
        space: (_, __, min, max, width) => Math.max(68, (width * Math.min(interval, DAY)) / (max - min)),
        values: timeLabels,
      }),
      valueAxis(),
    ],
    series: [
      {},
      edge,
      { ...edge },
      {
        stroke: paint("--line"),
        width: chart.start.length > 500 ? 1 : 1.5,
        points: { size: 4, fill: paint("--line"), filter: (_, __, all) => (all ? null : alone) },
      },
      {
        paths: () => null,
        points: { show: true, size: 9, width: 1, fill: paint("--bad"), stroke: paint("--card") },
      },
    ],
    bands: [{ series: [1, 2], fill: paint("--band") }],
    // Estimates lie under the points, so that none hides an anomaly.
    hooks: { init: [zoom.listen], drawAxes: [marks.gaps(chart, half), marks.estimates(open, half)], draw: [marks.revisions(chart), marks.partial(chart)] },
  };
  return { options, describe, data: [chart.start, chart.upper, chart.lower, chart.value, anomalies] };
};

// What a series' chart shows besides its points. Sizes here are in CSS pixels.
"use strict";

const marks = (() => {
  const COLUMN = 6;

  // Makes a uPlot hook of a function that takes a canvas, and the scales from data to pixels.
  // It may draw as far as `reach` outside the plot.
  const layer = (draw, reach = 0) => (plot) => {
    const { ctx, bbox } = plot;
    const [width, height] = [bbox.width / uPlot.pxRatio, bbox.height / uPlot.pxRatio];
    ctx.save();
    ctx.translate(bbox.left, bbox.top);
    ctx.scale(uPlot.pxRatio, uPlot.pxRatio);
    ctx.beginPath();
    ctx.rect(-reach, -reach, width + 2 * reach, height + 2 * reach);
    ctx.clip();
    ctx.setLineDash([]);
    draw(ctx, { width, height, x: (at) => plot.valToPos(at, "x"), y: (value) => plot.valToPos(value, "y") });
    ctx.restore();
  };

  function stroke(ctx, ...points) {
    ctx.beginPath();
    points.forEach((point) => ctx.lineTo(...point));
    ctx.stroke();
  }

  // Gaps that are too close to be told apart become columns, each as high as their share of it.
  function inColumns(ranges, width) {
    const shares = new Array(Math.ceil(width / COLUMN)).fill(0);
    for (const [from, to, share] of ranges) {
      for (let i = Math.floor(from / COLUMN); i * COLUMN < to; i++) {
        shares[i] += (share * (Math.min(to, (i + 1) * COLUMN) - Math.max(from, i * COLUMN))) / COLUMN;
      }
    }
    return shares.map((share, i) => [i * COLUMN, (i + 1) * COLUMN, share]).filter(([, , share]) => share);
  }

  const gaps = (chart, half) => layer((ctx, { x, width, height }) => {
    let ranges = chart.gaps
      .map(([from, to, share = 1]) => [Math.max(0, x(from - half)), Math.min(width, x(to - half)), share])
      .filter(([from, to]) => from < to);
    if (ranges.filter(([from, to]) => to - from < 3).length > width / (2 * COLUMN)) ranges = inColumns(ranges, width);
    for (const [from, to, share] of ranges) {
      const [wide, high] = [Math.max(to - from, 3), Math.max(share * height, 3)];
      const left = (from + to - wide) / 2;
      ctx.fillStyle = colour("--gap-shade");
      ctx.fillRect(left, height - high, wide, high);
      ctx.fillStyle = colour("--gap");
      ctx.fillRect(left, height - 2, wide, 2);
    }
  });

  const revisions = (chart) => layer((ctx, { x, y }) => {
    ctx.strokeStyle = colour("--revised");
    ctx.fillStyle = colour("--card");
    ctx.lineWidth = 1.5;
    for (const [place, earlier] of Object.entries(chart.revised)) {
      const [at, now] = [x(chart.start[place]), chart.value[place]];
      for (const [old] of earlier) {
        // A point that had no value gets its ring where it is now.
        const top = y(old ?? now ?? NaN);
        if (now != null) stroke(ctx, [at, top], [at, y(now)]);
        ctx.beginPath();
        ctx.arc(at, top, old == null ? 5 : 3, 0, 2 * Math.PI);
        if (old != null) ctx.fill();
        ctx.stroke();
      }
    }
  });

  const partial = (chart) => layer((ctx, { x, y }) => {
    ctx.strokeStyle = colour("--partial");
    ctx.lineWidth = 2;
    for (const place of chart.partial.filter((place) => chart.value[place] != null)) {
      ctx.strokeRect(x(chart.start[place]) - 6, y(chart.value[place]) - 6, 12, 12);
    }
  }, 7);

  // No line joins these to the points, since they are not measurements of a whole bucket.
  const estimates = (open, half) => layer((ctx, { x, y }) => {
    ctx.strokeStyle = colour("--estimate");
    ctx.lineWidth = 1.5;
    for (const { start, seen, estimate, lower, upper } of open) {
      const at = x(start);
      const size = Math.min(5, Math.max(2.5, x(start + half) - at));
      if (seen != null) {
        for (const slant of [size, -size]) stroke(ctx, [at - size * 0.7, y(seen) - slant * 0.7], [at + size * 0.7, y(seen) + slant * 0.7]);
      }
      if (estimate == null) continue;
      stroke(ctx, [at, y(lower)], [at, y(upper)]);
      for (const end of [lower, upper]) stroke(ctx, [at - size, y(end)], [at + size, y(end)]);
      const top = y(estimate);
      ctx.fillStyle = colour("--card");
      stroke(ctx, [at - size, top], [at, top - size], [at + size, top], [at, top + size], [at - size, top]);
      ctx.fill();
    }
  }, 5);

  return { gaps, revisions, partial, estimates };
})();

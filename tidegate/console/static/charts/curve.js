// Completeness against delay. The delays run from seconds to days, so each gets one step of the axis.
"use strict";

plots.kinds.curve = (_, curve) => {
  const line = (name, dash) => ({ stroke: paint(name), width: 2, dash, points: { show: true, size: 6, fill: paint(name) } });

  function markDelays(plot) {
    const { ctx, bbox } = plot;
    const same = curve.present === curve.advised;
    const delays = same ? { present: curve.present } : { present: curve.present, advised: curve.advised };
    ctx.save();
    ctx.fillStyle = ctx.strokeStyle = colour("--soft");
    ctx.font = chartFont(12 * devicePixelRatio);
    ctx.textAlign = "center";
    ctx.textBaseline = "bottom";
    ctx.lineWidth = devicePixelRatio;
    ctx.setLineDash([4 * devicePixelRatio, 4 * devicePixelRatio]);
    for (const [name, seconds] of Object.entries(delays)) {
      const x = plot.valToPos(curve.seconds.indexOf(seconds), "x", true);
      ctx.beginPath();
      ctx.moveTo(x, bbox.top);
      ctx.lineTo(x, bbox.top + bbox.height);
      ctx.stroke();
      ctx.fillText(name, x, bbox.top - 6 * devicePixelRatio);
    }
    ctx.restore();
  }

  const options = {
    padding: [24, 26, 0, 0],
    scales: { x: { time: false }, y: { range: [0, 100] } },
    axes: [
      axis({ grid: { show: false }, size: 28, incrs: [1, 2, 3, 4, 6], space: 48, values: (_, ticks) => ticks.map((i) => curve.labels[i]) }),
      valueAxis({ splits: [0, 25, 50, 75, 100], values: (_, ticks) => ticks.map((tick) => `${tick}%`) }),
    ],
    series: [{}, line("--other", [6, 4]), line("--line")],
    hooks: { drawAxes: [markDelays] },
  };
  const steps = curve.seconds.map((_, i) => i);
  return { options, describe: (i) => curve.tips[i], data: [steps, curve.buckets, curve.rows] };
};

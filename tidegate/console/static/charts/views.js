// A view is an element with `data-view`. Its charts share a zoom and a series, which its address holds.
//
// A served view has them in the query, and is fetched anew, so that its tables follow too. Any other
// holds all that it can show, and has them in the fragment: `#its-id?series=…&since=…&until=…`.
"use strict";

const views = (() => {
  const LEAST_DRAG = 8;
  const zooms = new WeakMap();
  // By view, the bucket that a key last zoomed on. A chart that is fetched anew has no cursor.
  const centres = new WeakMap();
  const isServed = (view) => view.dataset.view === "served";
  const shownPlots = (view) => [...view.querySelectorAll("[data-plot=series]")].filter((box) => box.offsetWidth);
  let asked = 0;

  function stateOf(view) {
    const [, anchor, query] = location.hash.match(/^#?([^?]*)\??(.*)/);
    return new URLSearchParams(isServed(view) ? location.search : anchor === encodeURIComponent(view.id) ? query : view.dataset.state);
  }

  function change(view, changes) {
    const state = stateOf(view);
    const series = view.querySelector(".series:not([hidden])")?.dataset.series ?? state.get("series");
    const [before, all] = [String(state), { series, chart: null, ...changes }];
    for (const [key, value] of Object.entries(all)) value ? state.set(key, value) : state.delete(key);
    if (String(state) === before) return;
    history.pushState(null, "", isServed(view) ? `?${state}` : `#${encodeURIComponent(view.id)}?${state}`);
    show(view);
  }

  const isZoomed = (view) => ["since", "until"].some((key) => stateOf(view).get(key));
  const reset = (view) => isZoomed(view) && change(view, { since: null, until: null });

  async function fetchAnew(view) {
    const turn = ++asked;
    view.ariaBusy = "true";
    const html = await fetch(location.href).then((answer) => answer.ok && answer.text()).catch(() => null);
    if (turn !== asked) return;
    const fresh = html && new DOMParser().parseFromString(html, "text/html").getElementById(view.id);
    // The whole page then says what is wrong, or asks for a token.
    if (!fresh) return location.reload();
    const focusable = () => [...view.querySelectorAll("[data-plot], [data-zoom]")];
    const focused = focusable().indexOf(document.activeElement);
    view.replaceChildren(...fresh.children);
    view.ariaBusy = null;
    setUp(view);
    if (focused >= 0) (focusable()[focused] ?? focusable()[0]).focus({ preventScroll: true });
  }

  function showInPlace(view) {
    const state = stateOf(view);
    view.dataset.state = state;
    const all = [...view.querySelectorAll(".series[data-series]")];
    const chosen = all.find((each) => each.dataset.series === state.get("series"))?.dataset.series;
    const drawn = chosen ?? all[0]?.dataset.series;
    for (const each of all) each.hidden = each.dataset.series !== drawn;
    for (const link of view.querySelectorAll("a[data-series]")) link.ariaCurrent = link.dataset.series === drawn ? "true" : null;
    for (const table of view.querySelectorAll("[data-anomalies]")) table.hidden = table.dataset.anomalies !== (chosen ?? "");
    for (const box of view.querySelectorAll("[data-plot=series]")) plots.of(box)?.setData(plots.of(box).data);
    setUp(view);
  }

  function setUp(view) {
    for (const button of view.querySelectorAll("[data-zoom=reset]")) button.ariaDisabled = String(!isZoomed(view));
    for (const link of view.querySelectorAll(".picker [aria-current]")) {
      const list = link.closest("ul");
      const top = link.offsetTop - list.scrollTop;
      if (top < 0 || top + link.offsetHeight > list.clientHeight) list.scrollTop = link.offsetTop - 60;
    }
    view.dataset.search = location.search;
    plots.drawWithin(view);
  }

  const show = (view) => (isServed(view) ? fetchAnew(view) : showInPlace(view));

  // Returns a chart's part in the zoom of its view. A bucket is drawn at its start, half a place in.
  function zoomOf(box, { clock, interval, starts, overlap }) {
    const view = box.closest("[data-view]");
    const shift = interval / 2 + overlap;
    const whole = [starts[0] - interval / 2, starts.at(-1) + interval / 2];

    function range() {
      if (!view || isServed(view)) return whole;
      const [from, to] = ["since", "until"].map((key) => Date.parse(stateOf(view).get(key)) / 1000 - shift);
      return from < to ? [from, to] : whole;
    }

    function between(from, to) {
      const [middle, reach] = [(from + to) / 2, Math.max((to - from) / 2, interval)];
      [from, to] = [middle - reach, middle + reach];
      if (!isServed(view)) {
        [from, to] = [Math.max(from, whole[0]), Math.min(to, whole[1])];
        if (from === whole[0] && to === whole[1]) return reset(view);
      }
      const unit = interval < 600 ? 1 : 60;
      const [since, until] = [from, to].map((x) => clock.iso(Math.round((x + shift) / unit) * unit));
      change(view, { since, until });
    }

    function by(factor, centre) {
      const [from, to] = range();
      centre ??= (from + to) / 2;
      between(centre - (centre - from) * factor, centre + (to - centre) * factor);
    }

    function listen(plot) {
      if (!view) return;
      zooms.set(box, by);
      let origin = null;
      const xOf = ({ clientX }) => Math.min(plot.over.clientWidth, Math.max(0, clientX - plot.over.getBoundingClientRect().left));
      const select = (left, width) => plot.setSelect({ left, width, top: 0, height: plot.over.clientHeight }, false);
      const handlers = {
        pointerdown(event) {
          origin = event.isPrimary && !event.button ? xOf(event) : null;
          plot.over.setPointerCapture(event.pointerId);
        },
        pointermove: (event) => origin !== null && select(Math.min(origin, xOf(event)), Math.abs(xOf(event) - origin)),
        pointerup() {
          const { left, width } = plot.select;
          if (width >= LEAST_DRAG) between(plot.posToVal(left, "x"), plot.posToVal(left + width, "x"));
        },
        lostpointercapture() {
          origin = null;
          select(0, 0);
        },
        dblclick: () => reset(view),
      };
      for (const [type, handler] of Object.entries(handlers)) plot.over.addEventListener(type, handler);
      box.addEventListener("keydown", ({ key, ctrlKey, metaKey }) => {
        const factor = !ctrlKey && !metaKey && { "+": 0.5, "=": 0.5, "-": 2 }[key];
        const [from, to] = range();
        const centre = starts[plot.cursor.idx] ?? centres.get(view);
        if (factor) {
          centres.set(view, centre);
          by(factor, from <= centre && centre <= to ? centre : null);
        }
        if (key === "Escape") reset(view);
      });
    }

    return { range, listen };
  }

  document.addEventListener("click", (event) => {
    const control = event.target.closest("[data-zoom], a[data-series]");
    const view = control?.closest("[data-view]");
    if (!view) return;
    const { zoom, series } = control.dataset;
    if (zoom === "reset") {
      reset(view);
    } else if (zoom) {
      zooms.get(shownPlots(view)[0])?.(zoom === "in" ? 0.5 : 2);
    } else if (!event.ctrlKey && !event.metaKey && !event.shiftKey && !isServed(view)) {
      event.preventDefault();
      change(view, { series });
    }
  });

  function followAddress() {
    for (const view of document.querySelectorAll("[data-view]")) {
      if (isServed(view)) {
        if (view.dataset.search !== location.search) fetchAnew(view);
      } else if (location.hash.split("?")[0] === `#${encodeURIComponent(view.id)}`) {
        showInPlace(view);
        const metric = stateOf(view).get("chart");
        const figure = [...view.querySelectorAll("figure")].find((each) => each.offsetWidth && each.dataset.chart === metric);
        (figure ?? view).scrollIntoView();
      } else if (!location.hash && view.dataset.state) {
        view.dataset.state = "";
        showInPlace(view);
      }
    }
  }

  document.querySelectorAll("[data-view]").forEach(setUp);
  plots.drawWithin(document);
  followAddress();
  addEventListener("popstate", followAddress);
  return { zoomOf };
})();

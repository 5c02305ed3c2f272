/** @file Predictions for uploaded videos, in one column per video and on shared scales. */

import { createElement, formatNumber, formatPercent, formatTime } from "./common.js";

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";

/** Return the elements that display a response of `POST /api/predict`. */
export function renderPredictions({ summaries, verdicts, timeline, pictures }) {
  const columns = summaries.map((summary) =>
    createElement(
      "li",
      { className: "column" },
      createElement("h2", { className: "name", title: summary.video }, summary.video),
      summary.failure && createElement("p", { className: "error" }, summary.failure),
      createFilmstrip(pictures[summary.video] ?? []),
      Object.keys(summary.estimates).map((target) => createEstimateSection(target, summary, summaries, timeline)),
      Object.entries(summary.classes).map(([target, prediction]) => createClassSection(target, prediction)),
    ),
  );
  const hasIntervals = summaries.some((summary) => Object.keys(summary.estimates).length);
  return [
    ...verdicts.map((verdict) => createElement("p", { className: "verdict" }, verdict)),
    createElement("ul", { className: "columns" }, columns),
    hasIntervals && createElement("p", { className: "muted" }, "Nine in ten true values lie within the bar. Timelines are only indicative: there the model sees one frame at a time."),
  ];
}

/** Return a grid of up to four of `frames`, which are [seconds, data URI] pairs. */
function createFilmstrip(frames) {
  const sample = frames.length > 4 ? [0, 2, 3, 5].map((i) => frames[Math.min(i, frames.length - 1)]) : frames;
  return createElement("div", { className: "filmstrip" }, sample.map(([seconds, src]) => src && createElement("img", { src, alt: `At ${formatTime(seconds)}` })));
}

/** Return a function that maps the range of `values` linearly onto [0, 100]. */
function createScale(values) {
  const [min, max] = [Math.min(...values), Math.max(...values)];
  return (value) => (max > min ? (100 * (value - min)) / (max - min) : 50);
}

function createMarker(className, leftPercent, widthPercent = null) {
  const marker = createElement("i", { className });
  marker.style.left = `${leftPercent}%`;
  if (widthPercent !== null) marker.style.width = `${widthPercent}%`;
  return marker;
}

/** Return the estimate of `target` in `summary` with its interval and timeline, scaled over all `summaries`. */
function createEstimateSection(target, summary, summaries, timeline) {
  const { value, low, high } = summary.estimates[target];
  const toPercent = createScale(summaries.flatMap(({ estimates }) => Object.values(estimates[target] ?? {})).filter((number) => number !== null));
  const interval = low !== null && createElement("span", { className: "muted" }, ` ${formatNumber(low)} to ${formatNumber(high)}`);
  return createElement(
    "section",
    {},
    createElement("h3", {}, target),
    createElement("p", {}, createElement("b", {}, formatNumber(value)), interval),
    createElement("div", { className: "track" }, interval && createMarker("range", toPercent(low), toPercent(high) - toPercent(low)), createMarker("dot", toPercent(value))),
    createLineChart(timeline.filter((row) => row[`${target}_indicative`] != null), `${target}_indicative`, summary.video),
  );
}

/** Return a chart of `column` over time for `video`, with a y axis that spans all `rows`; null for under two points. */
function createLineChart(rows, column, video) {
  const videoRows = rows.filter((row) => row.video === video);
  if (videoRows.length < 2) return null;
  const [scaleX, scaleY] = [createScale(videoRows.map((row) => row.seconds)), createScale(rows.map((row) => row[column]))];
  const chart = document.createElementNS(SVG_NAMESPACE, "svg");
  const polyline = document.createElementNS(SVG_NAMESPACE, "polyline");
  chart.setAttribute("viewBox", "0 -5 100 110");
  chart.setAttribute("preserveAspectRatio", "none");
  polyline.setAttribute("points", videoRows.map((row) => `${scaleX(row.seconds)},${100 - scaleY(row[column])}`).join(" "));
  chart.append(polyline);
  const peak = videoRows.reduce((maxRow, row) => (row[column] > maxRow[column] ? row : maxRow));
  return createElement("figure", {}, chart, createElement("figcaption", { className: "muted" }, `Over time, highest at ${formatTime(peak.seconds)}`));
}

function createClassSection(target, { predicted, probabilities }) {
  const rows = Object.entries(probabilities).sort((a, b) => b[1] - a[1]).map(([name, probability]) => {
    const bar = createElement("div", { className: "track" }, createMarker("range", 0, 100 * probability));
    return createElement("div", { className: "probability" }, createElement("span", { className: "name" }, name), bar, formatPercent(probability));
  });
  return createElement("section", {}, createElement("h3", {}, target), createElement("p", {}, createElement("b", {}, predicted)), rows);
}

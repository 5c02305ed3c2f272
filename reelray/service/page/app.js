/** @file The views and their router. The URL holds the view and its query, so Back works and a search can be shared. */

import { buildApiUrl, buildUploadOptions, createElement, encodeQuery, fetchJson, formatNumber, formatPercent, formatTime, getElement, renderStatus } from "./common.js";
import { openPlayer } from "./player.js";
import { renderPredictions } from "./predictions.js";

const MAX_HITS = 24;
const MIN_HIT_GAP_SECONDS = 8; // a hit closer than this to a better one appears only on the player's timeline
const MAX_LISTED_FAILURES = 200;
const VIEWS = { search: renderSearchView, library: renderLibraryView, predict: renderPredictView };
let selectedFiles = []; // dropped or chosen in the current view
let abortController = new AbortController();

const getParameters = () => new URLSearchParams(location.search);
const getFilters = () => getParameters().getAll("where");
const getView = () => (Object.hasOwn(VIEWS, getParameters().get("view")) ? getParameters().get("view") : "search");
const setStatus = (text, className) => renderStatus(getElement("status"), text, className);
const formatVideoCount = (count) => `${count.toLocaleString("en")} ${count === 1 ? "video" : "videos"}`;

function navigateTo(parameters) {
  history.pushState(null, "", `?${encodeQuery(parameters)}`);
  renderPage();
}

/** Navigate to the current URL with `changes` applied to its parameters, and the page number reset. */
function updateParameters(changes) {
  navigateTo({ ...Object.fromEntries(getParameters()), where: getFilters(), page: "", ...changes });
}

/** Abort the previous view's requests, and render the view that the URL names. */
async function renderPage() {
  abortController.abort();
  abortController = new AbortController();
  const [view, parameters] = [getView(), getParameters()];
  for (const name of Object.keys(VIEWS)) getElement(name).hidden = name !== view;
  for (const link of document.querySelectorAll("[data-view]")) link.ariaCurrent = link.dataset.view === view ? "page" : null;
  for (const input of getElement(view).querySelectorAll("input")) input.value = input.name === "where" ? "" : (parameters.get(input.name) ?? "");
  getElement("chips").replaceChildren(...createChips());
  getElement("content").replaceChildren();
  document.title = [parameters.get("q"), "reelray"].filter(Boolean).join(": ");
  try {
    getElement("content").replaceChildren(...(await VIEWS[view](abortController.signal)).filter(Boolean));
  } catch (error) {
    if (error.name !== "AbortError") setStatus(error.message, "error");
  }
}

/** Return a button for each active filter and example, which removes it. */
function createChips() {
  const createChip = (text, onclick) => createElement("button", { className: "chip", title: "Remove", onclick }, `${text} \u00d7`);
  const [filters, like] = [getFilters(), getParameters().get("like")];
  const chips = filters.map((filter) => createChip(filter, () => updateParameters({ where: filters.filter((other) => other !== filter) })));
  if (like) chips.push(createChip(`Like ${like}`, () => updateParameters({ like: "", like_seconds: "" })));
  if (getView() === "search" && selectedFiles.length) chips.push(createChip(`Like ${selectedFiles[0].name}`, () => selectFiles([])));
  return chips;
}

function searchSimilar(video, seconds) {
  selectedFiles = [];
  navigateTo({ like: video, like_seconds: seconds.toFixed(1) });
}

async function renderSearchView(signal) {
  const query = Object.fromEntries(["q", "like", "like_seconds"].map((name) => [name, getParameters().get(name)]));
  const runSearch = (options) => fetchJson("search", { ...query, ...options }, selectedFiles.length ? buildUploadOptions("file", selectedFiles.slice(0, 1), signal) : { signal });
  if (!query.q && !query.like && !selectedFiles.length) {
    setStatus("Looking at the library\u2026", "loading");
    const { videos, total } = await fetchJson("library", { where: getFilters() }, { signal });
    setStatus(`Describe what is seen or said, or drop a picture, to search ${formatVideoCount(total)}.`);
    return [createElement("ul", { className: "grid" }, videos.slice(0, 12).map((entry) => createLibraryCard(entry)))];
  }
  setStatus("Searching\u2026", "loading");
  const { hits, notes, searched } = await runSearch({ top: MAX_HITS, moments: 12, where: getFilters() });
  const isNear = (a, b) => a.video === b.video && Math.abs(a.seconds - b.seconds) < MIN_HIT_GAP_SECONDS;
  const distinctHits = hits.filter((hit, rank) => !hits.slice(0, rank).some((betterHit) => isNear(hit, betterHit)));
  setStatus(notes.join(" ") || `The best matches in ${formatVideoCount(searched)}.`);
  const cards = distinctHits.slice(0, MAX_HITS).map((hit) => {
    const fetchVideoHits = async () => (await runSearch({ in: hit.video, top: 8, moments: 8 })).hits.filter(({ video }) => video === hit.video);
    const badge = hit.end > hit.start ? `${formatTime(hit.start)} to ${formatTime(Math.ceil(hit.end))}` : "";
    return createCard(hit, badge, fetchVideoHits, hit.text && createElement("q", {}, hit.text));
  });
  return [createElement("ul", { className: "grid" }, cards)];
}

async function renderLibraryView(signal) {
  setStatus("Loading\u2026", "loading");
  const page = Number(getParameters().get("page") ?? 1);
  const { failures, losses } = await fetchJson("status", {}, { signal });
  const failureLists = [createFailureList("could not be read", failures), createFailureList("were read only in part", losses)].filter(Boolean);
  getElement("content").replaceChildren(...failureLists); // these remain if the next request fails
  const { videos, total, pages } = await fetchJson("library", { name: getParameters().get("name"), where: getFilters(), page }, { signal });
  const warning = videos.some((entry) => entry.predicted) ? " Predictions look too good for videos that were trained on; the report has fair figures." : "";
  setStatus(total ? `${formatVideoCount(total)}.${warning}` : "No video meets those conditions. Remove a filter.");
  const createPageButton = (text, target) => createElement("button", { disabled: target < 1 || target > pages, onclick: () => updateParameters({ page: target }) }, text);
  return [
    ...failureLists,
    createElement("ul", { className: "grid" }, videos.map((entry) => createLibraryCard(entry, createLabelList(entry)))),
    pages > 1 && createElement("p", { className: "pagination" }, createPageButton("Previous", page - 1), `Page ${page} of ${pages}`, createPageButton("Next", page + 1)),
  ];
}

async function renderPredictView(signal) {
  if (!selectedFiles.length) {
    setStatus("");
    return [];
  }
  setStatus(`Reading ${formatVideoCount(selectedFiles.length)}\u2026`, "loading");
  const response = await fetchJson("predict", { pictures: true }, buildUploadOptions("files", selectedFiles, signal));
  setStatus("");
  return renderPredictions(response);
}

/** Return a list item with the thumbnail of `hit`, which opens the player, followed by `details`. */
function createCard(hit, badge, fetchVideoHits, details) {
  const { video, seconds } = hit;
  const image = createElement("img", { src: buildApiUrl("thumbnail", { video, seconds }), alt: "", loading: "lazy" });
  image.onerror = () => image.replaceWith(createElement("span", { className: "placeholder" }, "No picture. Click to see why."));
  const thumbnail = createElement("span", { className: "thumbnail" }, image, badge && createElement("span", { className: "badge" }, badge));
  const name = createElement("span", { className: "name", title: video }, video);
  const onclick = () => openPlayer(hit, fetchVideoHits, searchSimilar);
  return createElement("li", {}, createElement("button", { className: "card", onclick }, thumbnail, name), details);
}

function createLibraryCard({ video, seconds, duration_seconds: duration }, details) {
  return createCard({ video, seconds, start: 0, end: 0 }, duration ? formatTime(Math.round(duration)) : "", async () => [], details);
}

/** Return a description list of a video's catalog `labels` and its `predicted` values. */
function createLabelList({ labels, predicted }) {
  const predictions = {};
  for (const [name, result] of Object.entries(predicted?.classes ?? {})) predictions[name] = `${result.predicted} ${formatPercent(Math.max(...Object.values(result.probabilities)))}`;
  for (const [name, estimate] of Object.entries(predicted?.estimates ?? {})) predictions[name] = formatNumber(estimate.value);
  const rows = Object.keys({ ...predictions, ...labels }).map((name) => {
    const prediction = predictions[name] && createElement("i", {}, ` predicted ${predictions[name]}`);
    return createElement("div", { title: labels[name] ?? "" }, createElement("dt", {}, name), createElement("dd", {}, labels[name], prediction));
  });
  return createElement("dl", {}, rows);
}

/** Return a collapsed list of `causesByVideo`, titled with their count and `predicate`; false if there are none. */
function createFailureList(predicate, causesByVideo) {
  const entries = Object.entries(causesByVideo);
  const items = entries.slice(0, MAX_LISTED_FAILURES).map(([video, cause]) => createElement("li", {}, createElement("b", {}, video), `: ${cause}`));
  const title = `${formatVideoCount(entries.length)} ${entries.length === 1 ? predicate.replace("were", "was") : predicate}`;
  return entries.length > 0 && createElement("details", {}, createElement("summary", {}, title), createElement("ul", {}, items));
}

function selectFiles(files) {
  selectedFiles = [...files];
  if (getView() === "predict") renderPage();
  else updateParameters({ view: "", like: "", like_seconds: "", q: getElement("search").elements.q.value });
}

for (const formId of ["search", "library"]) {
  getElement(formId).onsubmit = (event) => {
    event.preventDefault();
    const { where, ...fields } = Object.fromEntries(new FormData(event.target));
    updateParameters({ ...fields, where: [...new Set([...getFilters(), where.trim()])] });
  };
}
for (const link of document.querySelectorAll("[data-view]")) {
  link.onclick = (event) => {
    event.preventDefault();
    selectedFiles = [];
    navigateTo({ view: link.dataset.view === "search" ? "" : link.dataset.view });
  };
}
for (const button of document.querySelectorAll("[data-select-files]")) {
  button.onclick = () => Object.assign(getElement("file-input"), { multiple: getView() === "predict", value: "" }).click();
}
getElement("file-input").onchange = (event) => selectFiles(event.target.files);
addEventListener("dragover", (event) => event.preventDefault());
addEventListener("drop", (event) => {
  event.preventDefault();
  if (event.dataTransfer.files.length) selectFiles(event.dataTransfer.files);
});
addEventListener("popstate", () => {
  selectedFiles = [];
  renderPage();
});

renderPage();
getElement(getView()).querySelector("input")?.focus();
fetchJson("filters").then((filters) => getElement("filters").replaceChildren(...filters.map((value) => createElement("option", { value }))), () => {});

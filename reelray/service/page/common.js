/** @file DOM, HTTP and formatting functions for all views. Strings are inserted as text, never as markup. */

export const getElement = (id) => document.getElementById(id);

/** Create a `tag` element with DOM `properties`. `children` is flattened by one level, and falsy items are skipped. */
export function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.flat().filter(Boolean));
  return element;
}

/** Encode `parameters` as a query string. An array repeats its key, and empty values are omitted. */
export function encodeQuery(parameters) {
  const pairs = Object.entries(parameters).flatMap(([name, value]) => [value].flat().map((item) => [name, item]));
  return new URLSearchParams(pairs.filter(([, value]) => value !== "" && value != null)).toString();
}

export const buildApiUrl = (route, parameters = {}) => `api/${route}?${encodeQuery(parameters)}`;

/** Fetch `url`. Throws an Error with a message for the user unless the response is 2xx. */
export async function fetchResponse(url, options = {}) {
  let response;
  try {
    response = await fetch(url, options);
  } catch (error) {
    if (error.name === "AbortError") throw error;
    throw new Error("The server did not answer. Check that `reelray serve` is running, and that any files are within its size limit.");
  }
  if (response.ok) return response;
  const body = await response.json().catch(() => ({}));
  if (response.status === 413) body.detail ??= "A proxy refused an upload of this size. Raise its limit (`client_max_body_size` in nginx).";
  throw new Error(body.detail ?? `The server failed with status ${response.status}. Its terminal says why.`);
}

export const fetchJson = async (route, parameters, options) => (await fetchResponse(buildApiUrl(route, parameters), options)).json();

/** Return the fetch options that post `files` as the form field `field`. */
export function buildUploadOptions(field, files, signal) {
  const body = new FormData();
  for (const file of files) body.append(field, file);
  return { method: "POST", headers: { "X-Requested-With": "reelray" }, body, signal };
}

/** Display `text` in `element`, with backticked spans as code. `className` is "", "loading" or "error". */
export function renderStatus(element, text, className = "") {
  element.className = className;
  element.replaceChildren(...text.split("`").map((part, i) => (i % 2 ? createElement("code", {}, part) : part)));
}

/** Format `seconds` as M:SS or H:MM:SS, rounded down. */
export function formatTime(seconds) {
  const total = Math.floor(seconds);
  const [hours, minutes] = [Math.floor(total / 3600), Math.floor(total / 60) % 60];
  const padZeros = (value) => String(value).padStart(2, "0");
  return hours ? `${hours}:${padZeros(minutes)}:${padZeros(total % 60)}` : `${minutes}:${padZeros(total % 60)}`;
}

export function formatNumber(value) {
  const magnitude = Math.abs(value);
  const digits = magnitude >= 100 ? 0 : magnitude >= 10 ? 1 : 3;
  return value.toLocaleString("en", { minimumFractionDigits: digits, maximumFractionDigits: digits });
}

export const formatPercent = (fraction) => `${Math.round(100 * fraction)}%`;

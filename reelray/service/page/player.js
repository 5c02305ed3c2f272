/** @file The player dialog. If the browser cannot play a file, the server transcodes it in chunks. */

import { buildApiUrl, createElement, fetchJson, fetchResponse, formatTime, getElement, renderStatus } from "./common.js";

const CHUNK_SECONDS = 10;
const dialog = getElement("player");
const clipForm = getElement("clip-form");
let activePlayer = null; // a Player; an empty token object while the dialog loads; or null

const setStatus = (text, className) => renderStatus(getElement("player-status"), text, className);
/** Return the time at which to start playing `hit`: at most 3 s before its best frame. */
const getStartSeconds = (hit) => (hit.end > hit.start ? Math.max(hit.start, hit.seconds - 3) : hit.start);
const parseTime = (text) => text.split(":").reduce((total, part) => 60 * total + Number(part), 0);

class Player {
  constructor(videoId, durationSeconds) {
    this.videoId = videoId;
    this.durationSeconds = durationSeconds;
    this.offsetSeconds = 0; // start of the current chunk
    this.chunks = null; // while transcoding, a Map from start time to Promise<Blob>
    this.element = createElement("video", { playsInline: true, autoplay: true });
    this.element.ontimeupdate = this.element.onplay = this.element.onpause = () => this.updateControls();
    this.element.onclick = () => this.togglePause();
    getElement("viewport").replaceChildren(this.element);
  }

  get currentSeconds() {
    return this.offsetSeconds + this.element.currentTime;
  }

  /** Play the original file from `seconds`, and fall back to transcoding if the browser cannot decode it. */
  playFile(seconds, hasVideo) {
    this.element.onerror = () => this.playTranscoded(seconds);
    this.element.onloadedmetadata = () => {
      if (hasVideo && !this.element.videoWidth) return this.playTranscoded(seconds); // only the audio codec is supported
      if (Number.isFinite(this.element.duration)) this.durationSeconds = this.element.duration;
      this.element.currentTime = seconds;
      setStatus("");
    };
    this.element.src = buildApiUrl("video", { video: this.videoId });
  }

  playTranscoded(seconds) {
    this.chunks = new Map();
    this.element.onloadedmetadata = null;
    this.element.onerror = () => setStatus("This browser cannot play H.264. Download a clip instead.", "error");
    this.element.onended = () => this.offsetSeconds + CHUNK_SECONDS < this.durationSeconds && this.seekTo(this.offsetSeconds + CHUNK_SECONDS);
    this.seekTo(seconds);
  }

  /** Seek to `seconds`. While transcoding, load the chunk that starts there and prefetch the next. */
  async seekTo(seconds) {
    if (!this.chunks) {
      this.element.currentTime = seconds;
      return;
    }
    const start = (this.requestedStart = Math.max(Math.min(seconds, this.durationSeconds - 0.5), 0));
    if (!this.chunks.has(start)) setStatus("Converting it for this browser\u2026", "loading");
    try {
      const chunk = await this.fetchChunk(start);
      if (activePlayer !== this || this.requestedStart !== start) return;
      URL.revokeObjectURL(this.element.src);
      this.offsetSeconds = start;
      this.element.src = URL.createObjectURL(chunk);
      this.chunks.clear();
      setStatus("");
      if (start + CHUNK_SECONDS + 0.5 < this.durationSeconds) this.fetchChunk(start + CHUNK_SECONDS).catch(() => {});
    } catch (error) {
      if (activePlayer === this) setStatus(error.message, "error");
    }
  }

  fetchChunk(start) {
    const url = buildApiUrl("clip", { video: this.videoId, start, end: Math.min(start + CHUNK_SECONDS, this.durationSeconds), preview: true });
    if (!this.chunks.has(start)) this.chunks.set(start, fetchResponse(url).then((response) => response.blob()));
    return this.chunks.get(start);
  }

  togglePause() {
    if (this.element.ended && this.chunks) this.seekTo(0);
    else if (this.element.paused) this.element.play();
    else this.element.pause();
  }

  updateControls() {
    if (activePlayer !== this) return;
    getElement("position").max = this.durationSeconds;
    if (!getElement("position").matches(":active")) getElement("position").value = this.currentSeconds;
    getElement("time").textContent = `${formatTime(this.currentSeconds)} / ${formatTime(Math.round(this.durationSeconds))}`;
    getElement("pause").textContent = this.element.paused ? "Play" : "Pause";
  }

  /** Draw a timeline marker for each of `hits`, which are in rank order. */
  renderMarkers(hits) {
    const markers = hits.map((hit, rank) => {
      const label = `Match ${rank + 1}, at ${formatTime(hit.start)}`;
      const marker = createElement("button", { title: label, ariaLabel: label, className: rank ? "" : "best" });
      marker.style.left = `${(100 * hit.start) / this.durationSeconds}%`;
      marker.style.width = `${(100 * (Math.min(hit.end, this.durationSeconds) - hit.start)) / this.durationSeconds}%`;
      marker.onclick = () => {
        this.seekTo(getStartSeconds(hit));
        setClipRange(hit.start, hit.end);
      };
      return marker;
    });
    if (activePlayer === this) getElement("markers").replaceChildren(...markers);
  }
}

function setClipRange(start, end) {
  clipForm.elements.start.value = formatTime(start);
  clipForm.elements.end.value = formatTime(Math.max(Math.ceil(end), Math.floor(start) + 1));
}

async function downloadClip(video) {
  const { start, end } = Object.fromEntries(new FormData(clipForm));
  setStatus("Cutting the clip\u2026", "loading");
  try {
    const response = await fetchResponse(buildApiUrl("clip", { video, start: parseTime(start), end: parseTime(end) }));
    const fileName = decodeURIComponent(response.headers.get("Content-Disposition").split("''")[1]);
    const link = createElement("a", { href: URL.createObjectURL(await response.blob()), download: fileName });
    link.click();
    setTimeout(() => URL.revokeObjectURL(link.href), 60000);
    setStatus("");
  } catch (error) {
    setStatus(error.message, "error");
  }
}

/**
 * Open the dialog and play `hit`.
 * @param {{video: string, seconds: number, start: number, end: number}} hit
 * @param {() => Promise<object[]>} fetchVideoHits Returns the hits to mark on the timeline.
 * @param {(video: string, seconds: number) => void} onSearchSimilar Handles "More like this".
 */
export async function openPlayer(hit, fetchVideoHits, onSearchSimilar) {
  const { video } = hit;
  const loadToken = (activePlayer = {});
  getElement("player-title").textContent = video;
  getElement("markers").replaceChildren();
  getElement("transport").hidden = clipForm.hidden = true;
  getElement("search-similar").onclick = () => {
    const seconds = activePlayer?.currentSeconds ?? hit.seconds;
    dialog.close();
    onSearchSimilar(video, seconds);
  };
  clipForm.onsubmit = (event) => {
    event.preventDefault();
    downloadClip(video);
  };
  setStatus("Opening\u2026", "loading");
  dialog.showModal();
  try {
    const { way: method, seconds: durationSeconds } = await fetchJson("playback", { video });
    if (activePlayer !== loadToken) return;
    if (method === "picture") {
      getElement("viewport").replaceChildren(createElement("img", { src: buildApiUrl("thumbnail", { video, large: true }), alt: video }));
      setStatus("");
      return;
    }
    const player = (activePlayer = new Player(video, durationSeconds));
    getElement("transport").hidden = clipForm.hidden = false;
    getElement("pause").focus();
    setClipRange(hit.start, hit.end || Math.min(durationSeconds, 10));
    if (method === "clips") player.playTranscoded(getStartSeconds(hit));
    else player.playFile(getStartSeconds(hit), method === "file");
    player.renderMarkers(await fetchVideoHits());
  } catch (error) {
    setStatus(error.message, "error");
  }
}

getElement("close").onclick = () => dialog.close();
getElement("pause").onclick = () => activePlayer.togglePause();
getElement("position").onchange = (event) => activePlayer.seekTo(Number(event.target.value));
dialog.onclose = () => {
  activePlayer?.element?.pause();
  activePlayer = null;
  getElement("viewport").replaceChildren();
};

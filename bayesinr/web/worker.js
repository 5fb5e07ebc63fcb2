// The worker's entry point. It answers each request of decoder.js with an image or with an error.
// The last decoded page is kept, so that another band or contrast needs no decoding. So is the last
// file, and the C decoder keeps the pages that it had to decode along with those asked for.
import { fitsDeepPng, furtherBandCount } from "./channels.js";
import { renderJpeg } from "./jpeg.js";
import { buffersOf, Handover } from "./pieces.js";
import { narrowToBytes, sampleReader } from "./samples.js";
import { valueRangeOf } from "./value-range.js";
import { Refusal, WasmDecoder } from "./wasm.js";

/** @import { Facts, Jpeg, PageRendering, Reply, Request, ValueRange, View, ViewRequest } from "./types" */

/**
 * @typedef {object} DecodedPage
 * @property {Facts} facts
 * @property {number} address The samples lie here in the decoder's memory.
 * @property {ValueRange[]} ranges They are by band, and each is found when it is first needed.
 */

const BYTE_LEVELS = { black: 0, white: 255 };

/** @type {Promise<WebAssembly.Module>} */
let compiledModule;
/** @type {WasmDecoder | null} */
let wasmDecoder = null;
/**
 * Its key names the file, its length and the page.
 * @type {{key: string, decoded: DecodedPage | Jpeg} | null}
 */
let lastPage = null;

/**
 * Returns the page that a request asks for, and decodes it unless it was the last one.
 * For a file that holds a JPEG, it returns that JPEG.
 * @param {WasmDecoder} decoder
 * @param {ViewRequest} request
 * @returns {DecodedPage | Jpeg}
 */
function decodedPage(decoder, { key, data, view, plan, wantsPreviews }) {
  const pageNumber = view.page ?? 1;
  const partial = view.partial ?? false;
  if (data) decoder.load(data);
  const pageKey = `${key} ${decoder.fileSize} ${pageNumber} ${partial}`;
  if (lastPage?.key === pageKey) return lastPage.decoded;

  lastPage = null; // Its samples are gone even if this decode fails.
  const prefersThumbnail = view.side !== undefined;
  const showPreview = wantsPreviews ? sendPreview : undefined;
  const result = decoder.decode({ pageNumber, partial, prefersThumbnail, plan, showPreview });
  if ("bytes" in result && prefersThumbnail) return result; // It may not be the whole picture.
  lastPage = { key: pageKey, decoded: "bytes" in result ? result : { ...result, ranges: [] } };
  return lastPage.decoded;
}

/**
 * Sends the page a preview, ahead of the reply.
 * @param {Blob} preview
 */
function sendPreview(preview) {
  postMessage({ preview });
}

/**
 * Returns one view of a decoded page as a PNG.
 * @param {WasmDecoder} decoder
 * @param {DecodedPage} decoded
 * @param {View} view
 * @returns {PageRendering}
 */
function renderPage(decoder, { facts, address, ranges }, view) {
  if (!facts.height || !facts.width || !facts.channels) throw new Error("its array is empty");
  const page = { facts, sampleAt: sampleReader(facts, decoder.memory, address) };
  // A page may have fewer bands than the page on which the band was chosen.
  const band = Math.min(view.band ?? 0, furtherBandCount(facts));
  const longestSide = Math.max(facts.height, facts.width);
  const shrink = Math.ceil(longestSide / (view.side ?? longestSide));
  const isBytes = facts.kind === "u" && facts.sampleBytes === 1;
  const keepsSamples = isBytes || (view.keepsDepth && fitsDeepPng(facts, band));
  let range = null;
  if (!keepsSamples) {
    ranges[band] ??= valueRangeOf(page, band);
    range = ranges[band];
  }
  const isTransient = view.isTransient ?? false;
  let png;
  if (keepsSamples && band === 0 && shrink === 1) {
    png = decoder.png(address, facts, true, isTransient);
  } else {
    const levels = range ? (view.levels ?? range.automatic) : BYTE_LEVELS;
    const { bytes, layout } = narrowToBytes(page, band, levels, shrink);
    png = decoder.png(bytes, layout, band === 0, isTransient);
  }
  return { facts, page: view.page ?? 1, band, range, image: png };
}

/**
 * Returns the reply to a request. It never throws, since the page waits for a reply to each.
 * @param {Request} request
 * @returns {Promise<Reply>}
 */
async function replyTo(request) {
  if (request.module) compiledModule = WebAssembly.compile(request.module);
  try {
    wasmDecoder ??= await WasmDecoder.start(await compiledModule);
  } catch (error) {
    return { error: `the decoder, which needs WebAssembly with SIMD, did not start (${error})` };
  }
  try {
    if ("prior" in request) {
      lastPage = null;
      wasmDecoder.preload(request.prior);
      return { isLoaded: true };
    }
    const { candidates, view } = request;
    if (candidates) wasmDecoder.candidates.set(candidates.id, candidates.files);
    const decoded = decodedPage(wasmDecoder, request);
    if ("bytes" in decoded) return await renderJpeg(decoded, view);
    return renderPage(wasmDecoder, decoded, view);
  } catch (error) {
    if (error instanceof Handover) return error.reply;
    if (error instanceof Refusal) return { error: error.message, missing: error.missing };
    // The instance's memory may be in any state, so the next request starts another.
    wasmDecoder = null;
    lastPage = null;
    return { error: error instanceof Error ? error.message : "it cannot be drawn" };
  }
}

onmessage = async (event) => {
  const reply = await replyTo(event.data);
  const transfer = "spans" in reply ? buffersOf(reply.spans) : [];
  postMessage(reply, { transfer });
};

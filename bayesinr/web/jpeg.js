// Turning a restored JPEG into a rendering. The browser draws the JPEG, so no pixel is decoded here.

/** @import { Jpeg, JpegRendering, View } from "./types" */

// Browsers lack some rare kinds, such as those with 12 bits or arithmetic coding.
export const UNSHOWN_JPEG = "it holds a JPEG that this browser cannot show";

const MARKER_PREFIX = 0xff;
const EXIF_MARKER = 0xe1;
const SCAN_MARKER = 0xda;
const END_MARKER = 0xd9;
const EXIF_SIGNATURE = "Exif\0\0";
const SEGMENT_HEADER_BYTES = 4; // A segment starts with the prefix, its marker and a length (2).

/**
 * Returns a copy of a JPEG's EXIF block from its TIFF header on. It is empty if there is none.
 * @param {Uint8Array} bytes
 */
function exifOf(bytes) {
  let start = 2;
  while (bytes[start] === MARKER_PREFIX && bytes[start + 1] !== SCAN_MARKER) {
    const end = start + 2 + 256 * bytes[start + 2] + bytes[start + 3];
    const content = bytes.subarray(start + SEGMENT_HEADER_BYTES, end);
    const signature = String.fromCharCode(...content.subarray(0, EXIF_SIGNATURE.length));
    if (bytes[start + 1] === EXIF_MARKER && signature === EXIF_SIGNATURE) {
      return content.slice(EXIF_SIGNATURE.length);
    }
    start = end;
  }
  return new Uint8Array();
}

/**
 * Returns a JPEG with an end marker after it, which does no harm if it has one already. A browser
 * paints a JPEG that lacks one, but reports a failure to a script that asks to have it decoded.
 * @param {Blob} file
 */
export function withEndMarker(file) {
  return new Blob([file, Uint8Array.of(MARKER_PREFIX, END_MARKER)], { type: file.type });
}

/**
 * Returns an upright PNG of a JPEG, so that a gallery holds no whole photos in memory.
 * @param {Blob} file
 * @param {number} side The result has at most this many pixels a side.
 */
async function shrinkJpeg(file, side) {
  const bitmap = await createImageBitmap(withEndMarker(file)).catch(() =>
    Promise.reject(new Error(UNSHOWN_JPEG)),
  );
  const scale = Math.min(side / Math.max(bitmap.width, bitmap.height), 1);
  const width = Math.max(Math.round(scale * bitmap.width), 1);
  const height = Math.max(Math.round(scale * bitmap.height), 1);
  const canvas = new OffscreenCanvas(width, height);
  const context = /** @type {OffscreenCanvasRenderingContext2D} */ (canvas.getContext("2d"));
  context.imageSmoothingQuality = "high";
  context.drawImage(bitmap, 0, 0, width, height);
  bitmap.close();
  return canvas.convertToBlob();
}

/**
 * Returns one view of a restored JPEG.
 * @param {Jpeg} restored
 * @param {View} view
 * @returns {Promise<JpegRendering>}
 */
export async function renderJpeg({ bytes, ...jpeg }, view) {
  const file = new Blob([bytes], { type: "image/jpeg" });
  const image = view.side ? await shrinkJpeg(file, view.side) : file;
  return { jpeg, exif: exifOf(bytes), image };
}

// What a file holds, in words, for the list beside the open picture.
import { furtherBandCount } from "./channels.js";

/** @import { Facts, JpegRendering } from "./types" */
/** @typedef {[name: string, text: string]} Row */

const EXIF_TEXT_TAGS = new Map([
  [270, "Description"],
  [271, "Camera maker"],
  [272, "Camera"],
  [306, "Date"],
  [315, "Artist"],
  [33432, "Copyright"],
]);
const EXIF_ENTRY_BYTES = 12; // An entry is a tag (2), a type (2), a count (4) and a value (4).
const SAMPLE_KINDS = { u: "unsigned", i: "signed", f: "floating point", b: "true or false" };
// These two limits keep a file with vast metadata from stalling the page.
const MOST_TEXTS = 200;
const MOST_LETTERS = 20000;

/**
 * Returns the captions and credits in the first directory of an EXIF block.
 * @param {Uint8Array} exif
 */
function exifRows(exif) {
  const numbers = new DataView(exif.buffer);
  const isLittleEndian = exif[0] === "I".charCodeAt(0);
  /** @type {Row[]} */
  const rows = [];
  try {
    const directory = numbers.getUint32(4, isLittleEndian);
    const entryCount = numbers.getUint16(directory, isLittleEndian);
    for (let index = 0; index < entryCount; index++) {
      const entry = directory + 2 + index * EXIF_ENTRY_BYTES;
      const name = EXIF_TEXT_TAGS.get(numbers.getUint16(entry, isLittleEndian));
      if (!name) continue;
      const size = numbers.getUint32(entry + 4, isLittleEndian);
      // A text that fits the entry's four bytes lies there, in place of its offset.
      const start = size > 4 ? numbers.getUint32(entry + 8, isLittleEndian) : entry + 8;
      const text = new TextDecoder().decode(exif.subarray(start, start + size));
      rows.push([name, text.split("\0")[0]]);
    }
  } catch {
    // The block is absent or cut short, and the rows that were read so far are kept.
  }
  return rows;
}

/**
 * Returns a row for each of a file's keyed texts, such as a PNG's title.
 * @param {string[]} texts Keys and their texts take turns.
 */
function textRows(texts) {
  /** @type {Row[]} */
  const rows = [];
  for (let index = 0; index < Math.min(texts.length, 2 * MOST_TEXTS); index += 2) {
    const key = texts[index].split("\0")[0];
    rows.push([key, texts[index + 1]]);
  }
  return rows;
}

/**
 * Says how faithful a file's samples are.
 * @param {Facts} facts
 */
function codingInWords({ codec, maxError, maxNoise }) {
  if (codec !== "exact") return `Lossy, with the ${codec} codec`;
  if (maxNoise) return `Every sample is within ${maxNoise} × its noise's standard deviation`;
  return maxError ? `Every sample is within ${maxError} of its original` : "Exact samples";
}

/**
 * Names a page's channels.
 * @param {Facts} facts
 */
function channelsInWords(facts) {
  const names = [facts.colours > 1 ? "RGB" : "Grey"];
  if (facts.hasAlpha) names.push("alpha");
  const bandCount = furtherBandCount(facts);
  if (bandCount === 1) names.push("1 further band");
  if (bandCount > 1) names.push(`${bandCount} further bands`);
  return names.join(", ");
}

/**
 * Returns a number of bytes in words.
 * @param {number} count
 */
function bytesInWords(count) {
  return `${count.toLocaleString("en")} bytes`;
}

/**
 * Returns the rows that have a text, each cut to a length that the page can show.
 * @param {Row[]} rows
 */
function fitToShow(rows) {
  const filledRows = rows.filter(([, text]) => text);
  return filledRows.map((row) => row.map((text) => text.slice(0, MOST_LETTERS)));
}

/**
 * Returns the rows that describe a restored JPEG and the file that held it.
 * @param {JpegRendering} rendering
 * @param {number} fileBytes
 */
export function jpegInWords({ jpeg, exif, image }, fileBytes) {
  const percentage = Math.round((100 * fileBytes) / image.size);
  const isSizeKnown = jpeg.width * jpeg.height > 1;
  return fitToShow([
    ["Size", isSizeKnown ? `${jpeg.width} × ${jpeg.height} pixels` : ""],
    ["Coding", `A JPEG of ${bytesInWords(image.size)}, byte for byte`],
    ["File", `${bytesInWords(fileBytes)}, ${percentage}% of the JPEG`],
    ...exifRows(exif),
  ]);
}

/**
 * Returns the rows that describe a page and its file, in the order in which they are shown.
 * @param {Facts} facts
 * @param {number} fileBytes
 */
export function factsInWords(facts, fileBytes) {
  const bitsPerPixel = (8 * fileBytes) / (facts.width * facts.height * facts.pages);
  /** @type {Row[]} */
  const rows = [["Size", `${facts.width} × ${facts.height} pixels`]];
  if (facts.pages > 1) rows.push(["Pages", `${facts.pages}`]);
  rows.push(
    ["Channels", channelsInWords(facts)],
    ["Samples", `${8 * facts.sampleBytes}-bit, ${SAMPLE_KINDS[facts.kind]}`],
    ["Coding", codingInWords(facts)],
    ["File", `${bytesInWords(fileBytes)}, ${bitsPerPixel.toPrecision(3)} bits a pixel`],
  );
  if (facts.source) {
    const text = `A .${facts.source} file with all its tags, which bayesinr decompress restores`;
    rows.push(["Source", text]);
  }
  if (facts.hasReference) rows.push(["Reference", "It is coded against an earlier file"]);
  if (facts.hasTexture) {
    rows.push(["Texture", "Not drawn here. bayesinr decompress --texture adds it"]);
  }
  if (facts.hasLaterFrames) rows.push(["Animation", "Only its first frame is drawn here"]);
  if (facts.profileBytes) rows.push(["Colour profile", bytesInWords(facts.profileBytes)]);
  rows.push(...exifRows(facts.exif), ...textRows(facts.texts), ["XMP", facts.xmp.trim()]);
  return fitToShow(rows);
}

// What a file holds, in words.

const EXIF_TEXTS = new Map([
  [270, "Description"],
  [271, "Camera maker"],
  [272, "Camera"],
  [306, "Date"],
  [315, "Artist"],
  [33432, "Copyright"],
]);
const MOST_TEXTS = 200;
const MOST_LETTERS = 20000;

/** Those of its first directory. @param {Uint8Array} exif @returns {string[][]} */
function exifTexts(exif) {
  const [view, isLittle, rows] = [
    new DataView(exif.buffer),
    exif[0] === 0x49,
    /** @type {string[][]} */ ([]),
  ];
  try {
    const start = view.getUint32(4, isLittle);
    for (
      let number = 0, at = start + 2;
      number < view.getUint16(start, isLittle);
      number++, at += 12
    ) {
      const [name, size] = [
        EXIF_TEXTS.get(view.getUint16(at, isLittle)),
        view.getUint32(at + 4, isLittle),
      ];
      const first = size > 4 ? view.getUint32(at + 8, isLittle) : at + 8;
      if (name)
        rows.push([
          name,
          new TextDecoder().decode(exif.subarray(first, first + size)).split("\0")[0],
        ]);
    }
  } catch {
    // It is absent or cut short.
  }
  return rows;
}

/** @param {import("./types").Facts} facts */
function codingOf({ codec, maxError }) {
  if (codec !== "exact") return `Lossy, with the ${codec} codec`;
  return maxError ? `Every sample is within ${maxError} of its original` : "Exact samples";
}

/** Pairs of a name and a text. @param {import("./types").Facts} facts @param {number} fileBytes */
export function factsInWords(facts, fileBytes) {
  const bands = facts.channels - facts.colours - facts.hasAlpha;
  const kind = { u: "unsigned", i: "signed", f: "floating point", b: "true or false" }[facts.kind];
  const channels = [
    facts.colours > 1 ? "RGB" : "Grey",
    facts.hasAlpha && "alpha",
    bands && `${bands} further bands`,
  ];
  const bitsEach = (8 * fileBytes) / (facts.width * facts.height * facts.pages);
  const texts = facts.texts.slice(0, 2 * MOST_TEXTS);
  const rows = [
    ["Size", `${facts.width} × ${facts.height} pixels`],
    ["Pages", facts.pages > 1 && `${facts.pages}`],
    ["Channels", channels.filter(Boolean).join(", ")],
    ["Samples", `${8 * facts.sampleBytes}-bit, ${kind}`],
    ["Coding", codingOf(facts)],
    ["File", `${fileBytes.toLocaleString("en")} bytes, ${bitsEach.toPrecision(3)} bits a pixel`],
    [
      "Source",
      facts.source &&
        `A .${facts.source} file with all its tags, which bayesinr decompress restores`,
    ],
    ["Reference", facts.hasReference && "It is coded against an earlier file"],
    ["Texture", facts.hasTexture && "Not drawn here. bayesinr decompress --texture adds it"],
    ["Animation", facts.hasLaterFrames && "Only its first frame is drawn here"],
    ["Colour profile", facts.profileBytes && `${facts.profileBytes.toLocaleString("en")} bytes`],
    ...exifTexts(facts.exif),
    ...texts.flatMap((key, n) => (n % 2 ? [] : [[key.split("\0")[0], texts[n + 1]]])),
    ["XMP", facts.xmp.trim()],
  ];
  return rows
    .filter(([, text]) => text)
    .map((row) => row.map((x) => `${x}`.slice(0, MOST_LETTERS)));
}

// The worker that runs the WebAssembly decoder. decoder/wasm.c is its other half.
"use strict";

/**
 * @typedef {import("./types").Exports} Exports
 * @typedef {import("./types").Facts} Facts
 * @typedef {import("./types").View} View
 * @typedef {import("./types").Request} WorkerRequest
 */

const NO_PRIOR = 3;
const NO_REFERENCE = 4;
const SAMPLED = 100000; // Values that the usual contrast is found from.
const RARE_SHARE = 0.002;

/** @type {Exports} */
let wasm;
/** @type {WebAssembly.Module} */
let compiled;
/** Priors and references, by the id that they may have. @type {Map<string, Uint8Array[]>} */
const candidates = new Map();
/** What the module has told of in this call. */
let told = fresh();
/** The page that the module holds. @type {{key: string, facts: Facts, samples: number} | null} */
let held = null;

function fresh() {
  return {
    numbers: /** @type {Record<string, number>} */ ({}),
    bytes: /** @type {Record<string, Uint8Array<ArrayBuffer>[]>} */ ({}),
    copies: /** @type {number[]} */ ([]),
    wanted: "",
  };
}

class Refusal extends Error {}

/** @param {number} address @param {number} size */
function bytesAt(address, size) {
  return new Uint8Array(wasm.memory.buffer, address >>> 0, size >>> 0);
}

/** @param {number} address */
function textAt(address) {
  const rest = new Uint8Array(wasm.memory.buffer, address >>> 0);
  return new TextDecoder().decode(rest.subarray(0, rest.indexOf(0)));
}

/** In the module's memory, until the call ends. @param {Uint8Array} data */
function copied(data) {
  const address = wasm.malloc(data.length + 1);
  if (!address) throw new Error("out of memory");
  told.copies.push(address);
  bytesAt(address, data.length).set(data);
  return address;
}

const page = {
  fail() {
    throw new Refusal();
  },
  /** @param {number} id @param {number} size @param {number} attempt @param {number} found */
  find(id, size, attempt, found) {
    told.wanted = [...bytesAt(id, size)].map((x) => x.toString(16).padStart(2, "0")).join("");
    const data = candidates.get(told.wanted)?.[attempt];
    if (!data) return false;
    const address = copied(data);
    new Uint32Array(wasm.memory.buffer, found >>> 0, 2).set([address, data.length]);
    return true;
  },
  /** @param {number} name @param {number} value */
  number(name, value) {
    told.numbers[textAt(name)] = value;
  },
  /** @param {number} name @param {number} data @param {number} size */
  bytes(name, data, size) {
    (told.bytes[textAt(name)] ??= []).push(bytesAt(data, size).slice());
  },
};

async function start() {
  // The C library's formatting links a few calls of the system, and never makes them.
  const system = new Proxy({}, { get: () => () => 0 });
  const instance = await WebAssembly.instantiate(compiled, {
    page,
    wasi_snapshot_preview1: system,
  });
  wasm = /** @type {Exports} */ (/** @type {unknown} */ (instance.exports));
  held = null;
}

/** @param {number} bits */
function fromHalf(bits) {
  const [exponent, mantissa] = [(bits >> 10) & 31, bits & 1023];
  const size =
    exponent === 31 ? NaN : (exponent ? 1024 + mantissa : 2 * mantissa) * 2 ** (exponent - 25);
  return bits >> 15 ? -size : size;
}

/** Gives a sample by its number. @param {Facts} facts @param {number} address */
function readerOf(facts, address) {
  const types = {
    ...{ b1: Uint8Array, u1: Uint8Array, u2: Uint16Array, u4: Uint32Array, u8: BigUint64Array },
    ...{ i1: Int8Array, i2: Int16Array, i4: Int32Array, i8: BigInt64Array },
    ...{ f2: Uint16Array, f4: Float32Array, f8: Float64Array },
  };
  const name = /** @type {keyof types} */ (facts.kind + facts.sampleBytes);
  const count = facts.height * facts.width * facts.channels;
  const samples = new types[name](/** @type {ArrayBuffer} */ (wasm.memory.buffer), address, count);
  const convert = /** @type {(x: number | bigint) => number} */ (name === "f2" ? fromHalf : Number);
  return (/** @type {number} */ at) => convert(samples[at]);
}

/** The channels that a view shows: the colours and any alpha, or one band. @param {Facts} facts @param {number} band */
function channelsOf(facts, band) {
  const own = facts.colours + facts.hasAlpha;
  return band ? { first: own + band - 1, colours: 1, hasAlpha: 0 } : { ...facts, first: 0 };
}

/** A value at either end that lies far from all others marks missing data. @param {Float64Array} sorted */
function withoutFill(sorted) {
  const [start, end] = [
    sorted.lastIndexOf(sorted[0]) + 1,
    sorted.indexOf(sorted[sorted.length - 1]),
  ];
  const span = sorted[end - 1] - sorted[start];
  if (!(span > 0)) return sorted;
  const isFar = (/** @type {number} */ at) => sorted[at] - sorted[at - 1] > span;
  return sorted.subarray(isFar(start) ? start : 0, isFar(end) ? end : sorted.length);
}

/** All that its values span, and the part that is usually shown. @param {Facts} facts @param {(at: number) => number} read @param {number} band */
function rangesOf(facts, read, band) {
  const { first, colours } = channelsOf(facts, band);
  const [pixels, some] = [facts.height * facts.width, /** @type {number[]} */ ([])];
  let [least, most] = [Infinity, -Infinity];
  for (let pixel = 0, stride = Math.floor(pixels / SAMPLED) | 1; pixel < pixels; pixel++) {
    for (let colour = 0; colour < colours; colour++) {
      const value = read(pixel * facts.channels + first + colour);
      if (!Number.isFinite(value)) continue;
      [least, most] = [Math.min(least, value), Math.max(most, value)];
      if (pixel % stride === 0) some.push(value);
    }
  }
  if (!some.length) return { least: 0, most: 1, low: 0, high: 1 };
  const sorted = withoutFill(Float64Array.from(some).sort());
  const rare = Math.floor(RARE_SHARE * sorted.length);
  // Deep colour is a photo's, which uses its whole depth.
  if (facts.kind === "u" && facts.sampleBytes === 2 && colours === 3 && most > 2 ** 14) {
    return { least: 0, most: 65535, low: 0, high: 65535 };
  }
  const [low, high] = [sorted[rare], sorted[sorted.length - 1 - rare]];
  return low < high ? { least, most, low, high } : { least, most, low: least, high: most };
}

/** In 8 bits, with each square of `step` pixels a side averaged. @param {Facts} facts @param {(at: number) => number} read @param {number} band @param {{low: number, high: number}} window @param {number} step */
function narrowed(facts, read, band, { low, high }, step) {
  const { first, colours, hasAlpha } = channelsOf(facts, band);
  const [height, width] = [Math.ceil(facts.height / step), Math.ceil(facts.width / step)];
  const samples = new Uint8ClampedArray(height * width * (colours + hasAlpha));
  const [scale, opaque] = [255 / (high - low || 1), 2 ** (8 * facts.sampleBytes) - 1];
  for (let at = 0, top = 0; top < facts.height; top += step) {
    for (let left = 0; left < facts.width; left += step) {
      const [bottom, right] = [
        Math.min(top + step, facts.height),
        Math.min(left + step, facts.width),
      ];
      for (let channel = 0; channel < colours + hasAlpha; channel++) {
        let sum = 0;
        for (let y = top; y < bottom; y++) {
          for (let x = left; x < right; x++)
            sum += read((y * facts.width + x) * facts.channels + first + channel);
        }
        const mean = sum / ((bottom - top) * (right - left));
        samples[at++] = channel < colours ? (mean - low) * scale : (255 * mean) / opaque;
      }
    }
  }
  return { samples: new Uint8Array(samples.buffer), height, width, colours, hasAlpha };
}

/** @param {Facts} facts @param {number} address @param {View} view */
function drawn(facts, address, view) {
  const { height, width, channels, colours, hasAlpha, sampleBytes } = facts;
  const [band, step] = [
    view.band ?? 0,
    Math.ceil(Math.max(height, width) / (view.side ?? Infinity)) || 1,
  ];
  const [isPlain, read] = [facts.kind === "u" && sampleBytes === 1, readerOf(facts, address)];
  if (!height || !width || !channels) throw new Error("its array is empty");
  const range = isPlain || view.asStored ? null : rangesOf(facts, read, band);
  let isDone;
  if (!band && step === 1 && !range) {
    isDone = wasm.png(address, height, width, channels, colours, hasAlpha, sampleBytes, true);
  } else {
    const own = narrowed(facts, read, band, view.window ?? range ?? { low: 0, high: 255 }, step);
    const count = own.colours + own.hasAlpha;
    isDone = wasm.png(
      copied(own.samples),
      own.height,
      own.width,
      count,
      own.colours,
      own.hasAlpha,
      1,
      !band,
    );
  }
  if (!isDone) throw new Error("out of memory");
  return { facts, range, png: new Blob(told.bytes.png, { type: "image/png" }) };
}

/** @param {WorkerRequest} request */
function answer({ key, data, view }) {
  const own = `${key} ${data.length} ${view.page} ${view.partial}`;
  if (held?.key !== own) {
    held = null;
    wasm.decode(copied(data), data.length, view.page ?? 1, view.partial ?? false);
    const text = (/** @type {Uint8Array} */ bytes) => new TextDecoder().decode(bytes);
    const [kind, codec, source, xmp] = ["kind", "codec", "source", "xmp"].map((x) =>
      text(told.bytes[x][0]),
    );
    const words = {
      kind,
      codec,
      source,
      xmp,
      exif: told.bytes.exif[0],
      texts: (told.bytes.texts ?? []).map(text),
    };
    const facts = /** @type {Facts} */ ({ ...told.numbers, ...words });
    held = { key: own, facts, samples: told.numbers.samples };
  }
  return drawn(held.facts, held.samples, view);
}

onmessage = async (/** @type {MessageEvent<WorkerRequest>} */ { data: request }) => {
  told = fresh();
  try {
    if (request.module) compiled = await WebAssembly.compile(request.module);
    if (request.module) await start();
  } catch {
    postMessage({
      error: "this browser cannot run the decoder, which needs WebAssembly with SIMD",
    });
    return;
  }
  if (request.found) candidates.set(request.found.id, request.found.files);
  const stack = wasm.__stack_pointer.value;
  try {
    postMessage(answer(request));
    candidates.clear();
  } catch (error) {
    if (!(error instanceof Refusal)) {
      await start(); // Its memory may be in any state.
      postMessage({ error: error instanceof Error ? error.message : "it cannot be drawn" });
      return;
    }
    wasm.__stack_pointer.value = stack;
    const wanted = [NO_PRIOR, NO_REFERENCE].includes(wasm.status()) ? told.wanted : "";
    postMessage({ error: textAt(wasm.message()), wanted });
  }
  told.copies.forEach((address) => wasm.free(address));
};

// The viewer: a gallery, and one picture with its controls. Names and metadata are only ever text.
import { DecodeError, Decoder } from "./decoder.js";
import { factsInWords } from "./facts.js";
import { Library, bytesIn, droppedFiles } from "./library.js";

/** @typedef {import("./library.js").Entry} Entry */

const THUMBNAIL_SIDE = 320;
const ZOOM_STEP = 2;
const [LEAST_ZOOM, MOST_ZOOM] = [1 / 64, 64];
const SLIDER_STEPS = 1000;

/** @template {HTMLElement} T @param {string} id @param {new () => T} kind */
function element(id, kind) {
  const found = document.getElementById(id);
  if (found instanceof kind) return found;
  throw new TypeError(`the page lacks ${id}`);
}

const [gallery, notice, stage, status, facts] = [
  "gallery",
  "notice",
  "stage",
  "status",
  "facts",
].map((id) => element(id, HTMLElement));
const [pageInput, bandInput, black, white] = ["page", "band", "black", "white"].map((id) =>
  element(id, HTMLInputElement),
);
const dialog = element("detail", HTMLDialogElement);
const picture = element("picture", HTMLImageElement);

const load = async () => ({
  script: URL.createObjectURL(
    new Blob([bytesIn(element("worker", HTMLElement))], { type: "text/javascript" }),
  ),
  module: bytesIn(element("module", HTMLElement)),
});
// The open picture has a worker of its own, so that it never waits for the gallery.
const [forGallery, forDetail, library] = [new Decoder(load), new Decoder(load), new Library()];

/** @type {{entry: Entry, button: HTMLButtonElement, hasFailed: boolean}[]} */
const cards = [];
/** The open picture. Its zoom is 0 while it is fitted to the window. */
const shown = {
  number: 0,
  zoom: 0,
  request: 0,
  /** Whether it waits for a prior or a reference. */
  isLacking: false,
  view: /** @type {import("./types").View} */ ({}),
  drawn: /** @type {import("./types").Drawn | null} */ (null),
};

/** @param {unknown} error */
function inWords(error) {
  const text = error instanceof Error ? error.message : "it cannot be read";
  const missing = error instanceof DecodeError && error.missing;
  const hint = missing ? ` Drop that ${missing} on this page.` : "";
  const isAlbum = missing === "prior" && document.querySelector("[data-picture]");
  const shipped = isAlbum
    ? " If it ships with bayesinr, a viewer with no pictures in it has it."
    : "";
  return `${text[0].toUpperCase()}${text.slice(1)}.${hint}${shipped}`;
}

/** @param {HTMLImageElement} image @param {Blob | null} png */
function showIn(image, png) {
  URL.revokeObjectURL(image.src);
  image.hidden = !png;
  if (png) image.src = URL.createObjectURL(png);
}

/** @param {typeof cards[number]} card */
async function drawCard(card) {
  const [image, message] = /** @type {[HTMLImageElement, HTMLElement]} */ (
    /** @type {unknown} */ (card.button.children[0].children)
  );
  try {
    // The open picture has the cores to itself.
    while (dialog.open && !shown.drawn && stage.ariaBusy === "true")
      await new Promise((x) => setTimeout(x, 50));
    const draw = (partial = false) =>
      forGallery.draw(
        card.entry.key,
        card.entry.read,
        { side: THUMBNAIL_SIDE, partial },
        library.find,
      );
    const drawn = await draw().catch((error) => draw(true).catch(() => Promise.reject(error)));
    showIn(image, drawn && drawn.png);
    [message.textContent, card.hasFailed] = [
      drawn?.facts.isIncomplete ? "Cut or damaged" : "",
      false,
    ];
  } catch (error) {
    [message.textContent, card.hasFailed] = [inWords(error), true];
  }
  card.button.ariaBusy = "false";
}

const watcher = new IntersectionObserver(
  (changes) => {
    for (const { target } of changes.filter((x) => x.isIntersecting)) {
      watcher.unobserve(target);
      drawCard(cards[Number(/** @type {HTMLElement} */ (target).dataset.number)]);
    }
  },
  { rootMargin: "100%" },
);

/** @param {Entry} entry */
function addCard(entry) {
  const item = element("card", HTMLTemplateElement).content.children[0].cloneNode(true);
  const [button, number] = [/** @type {HTMLButtonElement} */ (item.firstChild), cards.length];
  button.dataset.number = `${number}`;
  button.children[1].textContent = entry.name;
  button.onclick = () => open(number);
  cards.push({ entry, button, hasFailed: false });
  gallery.append(item);
  watcher.observe(button);
}

/** @param {[string, Blob][]} files */
async function take(files) {
  const { entries, again, priors, others } = await library.add(files);
  const counted = (/** @type {number} */ count, /** @type {string} */ noun) =>
    count ? `${count} ${noun}${count > 1 ? "s" : ""}` : "";
  const added = [counted(entries.length, "picture"), counted(priors, "prior")]
    .filter(Boolean)
    .join(" and ");
  const left = others.length > 3 ? `${others.length} other files` : others.join(", ");
  notice.textContent = `${added && `Added ${added}. `}${left && `Not a bayesinr file or prior: ${left}.`}`;
  // What was missing may have come.
  cards.filter((card) => card.hasFailed).forEach(drawCard);
  entries.forEach(addCard);
  const wasLacking = dialog.open && shown.isLacking;
  if (wasLacking) await redraw({});
  if (wasLacking && !shown.isLacking) return;
  const [only] = files.length === 1 ? [...entries, ...again] : [];
  if (only) open(cards.findIndex((card) => card.entry === only));
  else if (entries.length || others.length) dialog.close();
}

/** @param {number} zoom */
function setZoom(zoom) {
  const middle = [
    stage.scrollLeft + stage.clientWidth / 2,
    stage.scrollTop + stage.clientHeight / 2,
  ];
  const [width, before] = [shown.drawn?.facts.width ?? 1, picture.width || 1];
  shown.zoom = zoom && Math.min(Math.max(zoom, LEAST_ZOOM), MOST_ZOOM);
  stage.classList.toggle("fitted", !zoom);
  picture.classList.toggle("enlarged", zoom > 1);
  picture.style.width = zoom ? `${shown.zoom * width}px` : "";
  element("zoom", HTMLElement).textContent = zoom
    ? `${Number((100 * shown.zoom).toPrecision(3))}%`
    : "";
  const growth = picture.width / before;
  stage.scrollTo(
    middle[0] * growth - stage.clientWidth / 2,
    middle[1] * growth - stage.clientHeight / 2,
  );
}

/** To the next power of the step. @param {number} steps */
function zoomBy(steps) {
  const now = Math.log(picture.width / (shown.drawn?.facts.width ?? 1)) / Math.log(ZOOM_STEP);
  setZoom(ZOOM_STEP ** (steps > 0 ? Math.floor(now + 0.01) + 1 : Math.ceil(now - 0.01) - 1));
}

/** @param {import("./types").Drawn} drawn */
function describe({ facts: own, range }) {
  const bands = own.channels - own.colours - own.hasAlpha;
  [pageInput.max, bandInput.max] = [`${own.pages}`, `${1 + bands}`];
  [pageInput.value, bandInput.value] = [`${shown.view.page ?? 1}`, `${1 + (shown.view.band ?? 0)}`];
  element("page-count", HTMLElement).textContent = `of ${own.pages}`;
  element("band-count", HTMLElement).textContent = `of ${1 + bands}`;
  for (const [id, isThere] of Object.entries({
    pages: own.pages > 1,
    bands,
    contrast: range,
    "save-shown": isDeep(),
  })) {
    element(id, HTMLElement).hidden = !isThere;
  }
  const window = shown.view.window ?? range;
  for (const [slider, value] of range && window
    ? new Map([
        [black, window.low],
        [white, window.high],
      ])
    : []) {
    if (range)
      slider.value = `${(SLIDER_STEPS * (value - range.least)) / (range.most - range.least || 1)}`;
    slider.ariaValueText = element(`${slider.id}-value`, HTMLElement).textContent =
      `${Number(value.toPrecision(5))}`;
  }
  for (const texts of factsInWords(own, cards[shown.number].entry.size)) {
    facts.append(
      ...["dt", "dd"].map((tag, n) =>
        Object.assign(document.createElement(tag), { textContent: texts[n] }),
      ),
    );
  }
}

/** Whether a PNG can hold its samples in 16 bits. */
function isDeep() {
  return shown.drawn?.facts.kind === "u" && shown.drawn.facts.sampleBytes === 2 && !shown.view.band;
}

/** @param {import("./types").View} change */
async function redraw(change) {
  const [{ entry }, request] = [cards[shown.number], ++shown.request];
  const isWanted = () => request === shown.request;
  Object.assign(shown, { view: { ...shown.view, ...change }, isLacking: false });
  [stage.ariaBusy, status.textContent] = ["true", "Decoding…"];
  let [drawn, message] = [/** @type {import("./types").Drawn | null} */ (null), ""];
  for (const partial of shown.view.partial ? [true] : [false, true]) {
    try {
      drawn = await forDetail.draw(
        entry.key,
        entry.read,
        { ...shown.view, partial },
        library.find,
        isWanted,
      );
      if (isWanted()) shown.view.partial = partial;
      break;
    } catch (error) {
      message ||= inWords(error);
      if (isWanted()) shown.isLacking = error instanceof DecodeError && Boolean(error.missing);
    }
  }
  if (!isWanted()) return;
  shown.drawn = drawn;
  showIn(picture, drawn && drawn.png);
  facts.replaceChildren();
  element("tools", HTMLElement).hidden = !drawn;
  if (drawn) describe(drawn);
  if (drawn) await picture.decode().catch(() => {});
  if (!isWanted()) return;
  const warning = "The file is cut or damaged. This is drawn from what is there, and may be wrong.";
  [stage.ariaBusy, status.textContent] = [
    "false",
    drawn ? (drawn.facts.isIncomplete ? warning : "") : message,
  ];
}

/** @param {number} number */
function open(number) {
  if (!cards[number]) return;
  Object.assign(shown, { number, view: {}, drawn: null });
  element("name", HTMLElement).textContent = picture.alt = cards[number].entry.name;
  showIn(picture, null);
  facts.replaceChildren();
  setZoom(0);
  if (!dialog.open) dialog.showModal();
  redraw({});
}

/** @param {boolean} asStored */
async function save(asStored) {
  const { entry } = cards[shown.number];
  const drawn = asStored
    ? await forDetail.draw(entry.key, entry.read, { ...shown.view, asStored }, library.find)
    : shown.drawn;
  if (!drawn) return;
  const stem = entry.name.replace(/.*\//s, "").replace(/\.bin$/i, "");
  const page = drawn.facts.pages > 1 ? `-page-${shown.view.page ?? 1}` : "";
  saveAs(`${stem}${page}${shown.view.band ? `-band-${shown.view.band + 1}` : ""}.png`, drawn.png);
}

/** @param {string} download @param {Blob} blob */
function saveAs(download, blob) {
  const link = Object.assign(document.createElement("a"), {
    download,
    href: URL.createObjectURL(blob),
  });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60000);
}

/** @param {number} page */
function turnTo(page) {
  const pages = shown.drawn?.facts.pages ?? 1;
  if (Number.isInteger(page) && page >= 1 && page <= pages) redraw({ page });
}

/** @type {Record<string, () => unknown>} */
const actions = {
  previous: () => open(shown.number - 1),
  next: () => open(shown.number + 1),
  close: () => dialog.close(),
  smaller: () => zoomBy(-1),
  larger: () => zoomBy(1),
  fit: () => setZoom(0),
  actual: () => setZoom(1),
  automatic: () => redraw({ window: undefined }),
  save: () => save(isDeep()),
  "save-shown": () => save(false),
  "save-file": async () => {
    const { name, read } = cards[shown.number].entry;
    saveAs(name.replace(/.*\//s, ""), new Blob([(await read()).slice()]));
  },
};
for (const [id, action] of Object.entries(actions)) element(id, HTMLButtonElement).onclick = action;

/** @type {Record<string, () => unknown>} */
const keys = {
  ...{
    "+": actions.larger,
    "=": actions.larger,
    "-": actions.smaller,
    0: actions.fit,
    1: actions.actual,
  },
  ...{ ArrowLeft: actions.previous, ArrowRight: actions.next },
  PageUp: () => turnTo((shown.view.page ?? 1) - 1),
  PageDown: () => turnTo((shown.view.page ?? 1) + 1),
};
dialog.onkeydown = (/** @type {KeyboardEvent} */ event) => {
  const isPanning = event.target === stage && shown.zoom && event.key.startsWith("Arrow");
  const isTaken =
    isPanning ||
    (event.target instanceof HTMLInputElement && !event.key.startsWith("Page")) ||
    event.ctrlKey ||
    event.metaKey ||
    event.altKey;
  if (isTaken || !Object.hasOwn(keys, event.key)) return;
  event.preventDefault();
  keys[event.key]();
};
dialog.onclose = () => cards[shown.number].button.focus();
stage.onpointermove = (/** @type {PointerEvent} */ event) => {
  if (event.buttons === 1 && event.pointerType === "mouse")
    stage.scrollBy(-event.movementX, -event.movementY);
};
pageInput.oninput = () => turnTo(pageInput.valueAsNumber);
pageInput.onblur = () => (pageInput.value = `${shown.view.page ?? 1}`);
bandInput.onblur = () => (bandInput.value = `${1 + (shown.view.band ?? 0)}`);
bandInput.oninput = () => {
  if (bandInput.value && bandInput.validity.valid)
    redraw({ band: bandInput.valueAsNumber - 1, window: undefined });
};
for (const slider of [black, white]) {
  slider.oninput = () => {
    const range = shown.drawn?.range;
    if (!range) return;
    const value = range.least + ((range.most - range.least) * slider.valueAsNumber) / SLIDER_STEPS;
    const { low, high } = shown.view.window ?? range;
    redraw({ window: slider === black ? { low: value, high } : { low, high: value } });
  };
}
for (const input of ["files", "folder"].map((id) => element(id, HTMLInputElement))) {
  element(`choose-${input.id}`, HTMLButtonElement).onclick = () => input.click();
  input.onchange = () => {
    take([...(input.files ?? [])].map((file) => [file.webkitRelativePath || file.name, file]));
    input.value = "";
  };
}
document.ondragover = (event) => event.preventDefault();
document.ondrop = async (event) => {
  event.preventDefault();
  if (event.dataTransfer) take(await droppedFiles(event.dataTransfer));
};

/** @param {string} selector @returns {[string, Blob][]} */
const embedded = (selector) =>
  [...document.querySelectorAll(selector)].map((x) => [
    x.getAttribute("data-name") ?? "",
    new Blob([bytesIn(x)]),
  ]);
await library.add(embedded("[data-reference]"));
if (document.querySelector("[data-picture]")) await take(embedded("[data-picture]"));

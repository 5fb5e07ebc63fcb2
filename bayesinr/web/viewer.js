// The viewer's entry point. It joins the library of files, the gallery and the dialog for one
// picture, and takes in the files that are embedded, chosen or dropped.
//
// Names and metadata come from strangers' files, so the viewer only ever shows them as text.
import { Decoder } from "./decoder.js";
import { Detail } from "./detail.js";
import { element, embeddedBytes, onClick } from "./dom.js";
import { listDrop } from "./drop.js";
import { Gallery } from "./gallery.js";
import { Library } from "./library.js";
import { additionsMessage } from "./messages.js";

/** @import { Listing, NamedFile } from "./types" */

const MOST_WORKERS_FOR_A_PICTURE = 8;

/** Returns the decoder that is embedded in the page. */
async function embeddedDecoderCode() {
  const workerSource = embeddedBytes(element("#worker", HTMLElement));
  return {
    script: URL.createObjectURL(new Blob([workerSource], { type: "text/javascript" })),
    module: embeddedBytes(element("#module", HTMLElement)),
  };
}

const library = new Library();
// The open picture has workers of its own, and thumbnails leave the cores to it while it opens.
// Its thumbnail is made from the pixels that its worker holds, so it is decoded only once.
const coreCount = Math.min(navigator.hardwareConcurrency || 1, MOST_WORKERS_FOR_A_PICTURE);
const pictureDecoder = new Decoder(embeddedDecoderCode, coreCount);
const thumbnailDecoder = new Decoder(embeddedDecoderCode);
/** @type {Gallery} */
const gallery = new Gallery(
  (picture) => (pictureDecoder.holds(picture) ? pictureDecoder : thumbnailDecoder),
  (picture) => detail.open(picture),
  () => detail.opening,
);
const detail = new Detail(pictureDecoder, gallery);

/**
 * Adds files to the viewer, and says what came of them. A lone picture is opened.
 * @param {Listing} listing
 */
async function addListing(listing) {
  const additions = await library.add(listing.files);
  element("#notice", HTMLElement).textContent = additionsMessage(listing, additions);
  gallery.retryFailures();
  for (const picture of additions.pictures) gallery.add(picture);
  const hasMendedOpenPicture = await detail.retryIfLacking();
  if (hasMendedOpenPicture) return;
  const leftOut = [...listing.unreadable, ...additions.unreadable, ...additions.others];
  const hasWarning = listing.mayLackFiles || leftOut.length > 0;
  const [picture] = [...additions.pictures, ...additions.repeats];
  if (picture && listing.files.length === 1 && !hasWarning) {
    detail.open(picture);
  } else if (additions.pictures.length || hasWarning) {
    detail.close(); // The dialog would cover the new cards and the notice.
  }
}

/**
 * Adds files of which none can have been left out.
 * @param {NamedFile[]} files
 */
function addFiles(files) {
  return addListing({ files, unreadable: [], mayLackFiles: false });
}

/**
 * Returns the files in the page's elements that match a selector.
 * @param {string} selector
 * @returns {NamedFile[]}
 */
function embeddedFiles(selector) {
  return [...document.querySelectorAll(selector)].map((holder) => ({
    path: holder.getAttribute("data-name") ?? "",
    contents: new Blob([embeddedBytes(holder)]),
  }));
}

for (const id of ["files", "folder"]) {
  const chooser = element(`#${id}`, HTMLInputElement);
  onClick(`#choose-${id}`, () => chooser.click());
  chooser.onchange = () => {
    const chosen = [...(chooser.files ?? [])];
    chooser.value = ""; // Otherwise choosing the same files again would send no event.
    addFiles(
      chosen.map((file) => ({ path: file.webkitRelativePath || file.name, contents: file })),
    );
  };
}
document.ondragover = (event) => event.preventDefault();
document.ondrop = async (event) => {
  event.preventDefault();
  if (event.dataTransfer) addListing(await listDrop(event.dataTransfer));
};

await library.add(embeddedFiles("[data-reference]"));
await addFiles(embeddedFiles("[data-picture]"));

// The worker starts, and loads the usual priors, while the user is still choosing a picture.
for (const holder of document.querySelectorAll("[data-usual]")) {
  pictureDecoder.preload(() => embeddedBytes(holder));
}

// The sentences with which the viewer reports an error, or the outcome of a drop.
import { DecodeError } from "./decoder.js";

/** @import { Additions, Listing } from "./types" */

const MOST_NAMES_LISTED = 3;

/**
 * Returns the cause of an error as a sentence, with what the user can do about it.
 * @param {unknown} error
 */
export function errorMessage(error) {
  const cause = (error instanceof Error && error.message) || "it cannot be read";
  const sentences = [`${cause[0].toUpperCase()}${cause.slice(1).replace(/\.$/, "")}.`];
  const missing = error instanceof DecodeError ? error.missing : null;
  if (missing) sentences.push(`Drop that ${missing.kind} on this page.`);
  const isAlbum = document.querySelector("[data-picture]") !== null;
  if (missing?.kind === "prior" && isAlbum) {
    sentences.push("If it ships with bayesinr, a viewer with no pictures in it has it.");
  }
  return sentences.join(" ");
}

/**
 * Returns a number with its noun, such as "2 pictures".
 * @param {number} count
 * @param {string} noun
 */
function counted(count, noun) {
  return count === 1 ? `1 ${noun}` : `${count} ${noun}s`;
}

/**
 * Returns the first few of some paths, and the number of the rest.
 * @param {string[]} paths
 */
function abridged(paths) {
  const firstPaths = paths.slice(0, MOST_NAMES_LISTED).join(", ");
  const restCount = paths.length - MOST_NAMES_LISTED;
  return restCount > 0 ? `${firstPaths} and ${counted(restCount, "other file")}` : firstPaths;
}

/**
 * Returns the sentences that say what was added from some files, and what was not.
 * @param {Listing} listing
 * @param {Additions} additions
 */
export function additionsMessage(listing, additions) {
  const counts = [];
  if (additions.pictures.length) counts.push(counted(additions.pictures.length, "picture"));
  if (additions.priorCount) counts.push(counted(additions.priorCount, "prior"));
  const unreadable = [...listing.unreadable, ...additions.unreadable];
  const sentences = [];
  if (counts.length) sentences.push(`Added ${counts.join(" and ")}.`);
  if (additions.others.length) {
    sentences.push(`Not a bayesinr file or prior: ${abridged(additions.others)}.`);
  }
  if (unreadable.length) sentences.push(`Could not be read: ${abridged(unreadable)}.`);
  if (listing.mayLackFiles) {
    sentences.push(
      "Some files may be missing: this browser leaves names with signs such as : or ? out of a " +
        "dropped folder. “Open a folder” takes them all.",
    );
  }
  return sentences.join(" ");
}
